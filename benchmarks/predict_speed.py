"""Times prediction, from files to boxes, through each interface, and writes `results/predict_speed.csv`.

    python -m benchmarks.predict_speed --peers PEERS [--device cuda]

The official yolov5n at 640 pixels, each program with its defaults. Python calls leave start-up aside; commands do not.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from benchmarks.measure import ours, ratio_row, update_results
from benchmarks.peers import Peers, call_ours, parser_with_peers
from benchmarks.photos import write_large_photo, write_video
from yolov5_lit import hardware, load_weights

EXPORTS = {"ONNX": ["format=onnx"], "OpenVINO": ["format=openvino"], "OpenVINO INT8": ["format=openvino", "int8=true"]}
FRAMES = 150


def our_files(scratch: Path, official: Path, calibration: Path) -> dict[str, Path]:
    files = {"PyTorch": official}
    for name, settings in EXPORTS.items():
        ours(
            scratch,
            "export",
            f"weights={official}",
            *settings,
            *[f"calibration={calibration}"] * ("INT8" in name),
            f"output_dir={name}",
        )
        files[name] = next(file for file in (scratch / name).iterdir() if file.suffix in (".onnx", ".xml"))
    return files


def reference_files(peers: Peers, official: Path) -> dict[str, Path]:
    """Its ONNX has a fixed shape, since its dynamic one fails at others. Its OpenVINO export needs a release too old
    for this Python, so OpenVINO's converter makes that file from its ONNX, as that export would."""
    onnx, folder = official.with_suffix(".onnx"), official.with_name("yolov5n_openvino_model")
    peers.run("yolov5", "export", "--weights", official, "--include", "[onnx]", "--opset", 18)
    peers.run("ovc", onnx, "--output_model", folder / "yolov5n.xml")
    (folder / "yolov5n.yaml").write_text(json.dumps({"stride": 32, "names": load_weights(official).names}))
    return {"PyTorch": official, "ONNX": onnx, "OpenVINO": folder}


def python_calls(
    peers: Peers, own: dict[str, Path], other: dict[str, Path], arguments: list[Any], repeats: int
) -> Iterator[dict[str, Any]]:
    rounds = [
        (
            {name: call_ours(peers.scratch, "predict", file, *arguments) for name, file in own.items()},
            {name: peers.call("predict", file, *arguments) for name, file in other.items()},
        )
        for _ in range(repeats)
    ]
    for case in rounds[0][0]["PyTorch"]:
        alone = case.replace("batch 16", "batch 1")
        for name in own:
            times = [1000 * each[name][case] for each, _ in rounds]
            yield ratio_row(
                f"Predictor, {name}: {case}",
                times,
                [1000 * each["PyTorch"][case] for _, each in rounds],
                "ms",
                against="PyTorch",
            )
            if name != "PyTorch" and len(other) > 1:
                best = min(other.keys() - {"PyTorch"}, key=lambda each: rounds[0][1][each][alone])
                yield ratio_row(
                    f"Predictor, {name}, against its export: {case}",
                    times,
                    [1000 * each[best][alone] for _, each in rounds],
                    "ms",
                    against=f"{best} at batch 1, the quicker of {' and '.join(list(other)[1:])}",
                )


def commands(
    peers: Peers, official: Path, sources: dict[str, Path], device: str, repeats: int
) -> Iterator[dict[str, Any]]:
    """The reference's command has no batches."""
    for name, source in sources.items():
        for drawn in (False, True):
            own, other = {1: [], 16: []}, []
            for _ in range(repeats):
                words = [
                    "--weights",
                    official,
                    "--source",
                    source,
                    "--device",
                    device.replace("cuda", "0"),
                    "--save_txt",
                    "True",
                ]
                other.append(peers.run("yolov5", "detect", *words, "--nosave", not drawn).seconds)
                for batch in [16] if drawn else own:
                    words = [f"weights={official}", f"source={source}", f"device={device}", f"data.batch_size={batch}"]
                    own[batch].append(ours(peers.scratch, "predict", *words, f"save=[yolo{',drawn' * drawn}]").seconds)
            for batch in filter(own.get, own):
                yield ratio_row(
                    f"command{', drawing' * drawn}: {name}, batch {batch}",
                    own[batch],
                    other,
                    "s",
                    against="PyTorch at batch 1",
                )


def video_memory(scratch: Path, official: Path, images: list[Path], device: str) -> dict[str, Any]:
    words = f"weights={official}", f"device={device}", "save=[yolo,drawn]"
    short, long = (
        ours(scratch, "predict", *words, f"source={write_video(images, scratch / f'{frames}.mp4', frames)}").peak_mb
        for frames in (FRAMES, 10 * FRAMES)
    )
    work = f"peak memory, drawing: {10 * FRAMES} frames of 720p video"
    return ratio_row(work, [long], [short], "MB", against=f"our own for {FRAMES} frames")


def main() -> None:
    parser = parser_with_peers(__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--only", default="python,commands,memory", help="some of %(default)s")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    data, device, rows = options.data.resolve(), options.device, []
    images = sorted((data / "coco_val100/val2017").iterdir())
    with tempfile.TemporaryDirectory() as folder:
        peers = Peers(options.peers.resolve(), scratch := Path(folder))
        official, small, large = (
            Path(shutil.copy(data / "weights/yolov5n.pt", scratch)),
            scratch / "COCO images",
            scratch / "12 megapixels",
        )
        small.mkdir()
        for number, image in enumerate(images[:64]):
            shutil.copy(image, small)
            if number < 16:
                write_large_photo(image, large / image.name)
        if "python" in options.only:
            on_cpu = device == "cpu"
            own = our_files(scratch, official, data / "aquarium/train") if on_cpu else {"PyTorch": official}
            other = reference_files(peers, official) if on_cpu else own
            rows += python_calls(peers, own, other, [device, small, large], options.repeats)
        if "commands" in options.only:
            sources = {"64 COCO images": small, "16 photos of 12 megapixels": large}
            sources[f"{FRAMES} frames of 720p video"] = write_video(images, scratch / "clip.mp4", FRAMES)
            rows += commands(peers, official, sources, device, options.repeats)
        if "memory" in options.only:
            rows.append(video_memory(scratch, official, images, device))
    update_results(rows, "predict_speed" + "_cuda" * (device == "cuda"), hardware.describe(torch.device(device)))


if __name__ == "__main__":
    main()
