"""The hyperparameters of augmentation, which `docs/augmentation.md` explains."""

from dataclasses import dataclass, field

from yolov5_lit.errors import require_range
from yolov5_lit.parts import PartSpec

DEFAULT_TRANSFORMS = ("Blur", "MedianBlur", "ToGray", "CLAHE")


@dataclass
class Augmentation:
    """The defaults are the v6.0 recipe for training from scratch."""

    mosaic: float = 1.0  # probability of joining four images
    close_mosaic: float = 0.0  # share of the epochs, at the end, without mosaic
    close_mosaic_epochs: int = 0  # the same as a number of epochs; the longer of the two holds
    own_image_first: bool = False  # A mosaic has the sample's own image at the top left, and not in any corner.
    copy_paste: float = 0.0  # share of a mosaic's objects with polygons that are pasted again, mirrored
    mixup: float = 0.0  # probability of blending a mosaic with a second one
    mixup_beta: float = 32.0  # The higher it is, the nearer the blend is to half and half.
    cutmix: float = 0.0  # probability of covering a window of the image with a second one

    # Each is the half-width of a uniform draw.
    degrees: float = 0.0
    translate: float = 0.1  # of the image size
    scale: float = 0.5
    shear: float = 0.0  # degrees
    perspective: float = 0.0
    hsv_h: float = 0.015
    hsv_s: float = 0.7
    hsv_v: float = 0.4
    shift_hue: bool = False  # Hue is shifted by up to `hsv_h` of a turn, and not multiplied.

    fliplr: float = 0.5
    flipud: float = 0.0
    albumentations: list[PartSpec] = field(
        default_factory=lambda: [{"_target_": name, "p": 0.01} for name in DEFAULT_TRANSFORMS]
    )
    occlusion: PartSpec = None  # This is one more albumentations transform, which comes after those.
    transforms_share_seed: bool = False  # This is set for stored runs whose transforms all drew the same numbers.

    def __post_init__(self) -> None:
        shares = "mosaic close_mosaic copy_paste mixup cutmix translate hsv_h hsv_s hsv_v fliplr flipud"
        limits = dict.fromkeys(shares.split(), 1.0) | {"degrees": 180, "scale": 0.99, "shear": 40, "perspective": 0.001}
        require_range("hyp.mixup_beta", self.mixup_beta, 1e-3)
        require_range("hyp.close_mosaic_epochs", self.close_mosaic_epochs, 0)
        for name, limit in limits.items():
            require_range(f"hyp.{name}", getattr(self, name), 0, limit)

    def epochs_without_mosaic(self, epochs: int) -> int:
        """Counts the epochs at the end of a run that have no mosaic, and therefore no MixUp or copy-paste."""
        return min(max(round(self.close_mosaic * epochs), self.close_mosaic_epochs), epochs)

    def mosaic_probability(self, epoch: int, epochs: int) -> float:
        return self.mosaic if epoch < epochs - self.epochs_without_mosaic(epochs) else 0.0
