"""For `torch.hub.load(REPOSITORY, "yolov5s")`, or `torch.hub.load(REPOSITORY, "custom", "best.safetensors")`.

Each gives a `Predictor`, and passes its keywords on.
"""

from functools import partial as _partial

from yolov5_lit.inference.predictor import Predictor as _Predictor

dependencies = ["torch", "torchvision", "cv2", "safetensors", "msgspec", "platformdirs", "psutil", "noto_cjk_sans_otc"]


def custom(path: str, **settings: object) -> _Predictor:
    return _Predictor(path, **settings)


globals().update(
    {f"yolov5{size}{kind}": _partial(_Predictor, f"yolov5{size}{kind}.pt") for size in "nsmlx" for kind in ("", "6")}
)
