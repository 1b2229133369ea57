"""What `predict` writes. Tables grow on the disk as results come, so a long video needs no more memory."""

import csv
import json
import re
import shutil
import tempfile
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from yolov5_lit.data.images import DRAWN_MARK
from yolov5_lit.errors import require_choice
from yolov5_lit.files import spreadsheet_text, write_text
from yolov5_lit.inference.result import COLUMNS, Result, row
from yolov5_lit.plots.boxes import save_picture
from yolov5_lit.streams.sources import Source
from yolov5_lit.streams.video import Frame, Video, VideoFile

KINDS = ("drawn", "json", "csv", "coco", "yolo", "crops")


class Finding(NamedTuple):
    source: Source
    result: Result
    frame: Frame | None = None
    video: Video | None = None

    @property
    def stem(self) -> str:
        return self.source.stem if self.frame is None else f"{self.source.stem}/{self.frame.number:06}"

    @property
    def moment(self) -> dict[str, Any]:
        return {"frame": self.frame.number, "seconds": round(self.frame.seconds, 3)} if self.frame else {}


def check_kinds(kinds: Collection[str]) -> None:
    for kind in kinds:
        require_choice("An entry of save", kind, KINDS)


class _JsonList:
    def __init__(self, file: IO[str]) -> None:
        self.file, self.length = file, 0
        file.write("[")

    def append(self, value: object) -> None:
        self.file.write(",\n"[not self.length :] + json.dumps(value, ensure_ascii=False))
        self.length += 1

    def end(self) -> None:
        self.file.write("\n]\n")


class Outputs(ExitStack):
    """`write_files` may run in any thread and order; `write_in_order` in one. Leaving it makes every file whole."""

    def __init__(self, folder: Path, kinds: Collection[str], names: Sequence[str], sources: Sequence[Source]) -> None:
        super().__init__()
        self.folder, self.kinds = folder, kinds
        self._video: tuple[Source, VideoFile] | None = None
        self.callback(self._close_video)
        self._crops = "crops"
        while self._crops in {source.name.parts[0] for source in sources}:  # drawn images would go there too
            self._crops += "_"
        if "drawn" in kinds or "crops" in kinds:
            (folder / DRAWN_MARK).touch()
        if "yolo" in kinds:
            write_text(folder / "classes.txt", "".join(f"{' '.join(name.split())}\n" for name in names))
        if "json" in kinds:
            self._json = _JsonList(self._open("predictions.json"))
            self.callback(self._json.end)
        if "csv" in kinds:
            self._csv = csv.writer(self._open("predictions.csv", "utf-8-sig"))  # Excel needs the mark
            self._csv.writerow(["image", "frame", "seconds", *COLUMNS])
        if "coco" in kinds:
            file = self._open("coco.json")
            categories = [{"id": index + 1, "name": name} for index, name in enumerate(names)]
            file.write(f'{{"categories": {json.dumps(categories, ensure_ascii=False)},\n"annotations": ')
            self._annotations = _JsonList(file)
            spool = tempfile.TemporaryFile("w+", encoding="utf-8", errors="backslashreplace", dir=folder)  # noqa: SIM115
            self._images = _JsonList(self.enter_context(spool))
            self.callback(self._end_coco)

    def write_files(self, found: Finding) -> None:
        result = found.result
        if "drawn" in self.kinds and found.frame is None:
            save_picture(result.draw(), self._path(found.source.name))
        if "yolo" in self.kinds:
            low, high = result.boxes[:, :2] / result.size, result.boxes[:, 2:] / result.size
            rows = zip(result.class_ids, np.hstack([(low + high) / 2, high - low]), strict=True)
            text = "".join(f"{label} {' '.join(f'{value:.6f}' for value in box)}\n" for label, box in rows)
            self._path(f"labels/{found.stem}.txt").write_text(text)
        if "crops" in self.kinds:
            for index, (crop, label, name) in enumerate(
                zip(result.crops(), result.class_ids, result.names, strict=True)
            ):
                safe_name = re.sub(r"\W+", "_", name)[:40]
                crop.save(self._path(f"{self._crops}/{label}_{safe_name}/{found.stem}_{index}.jpg"), quality=95)

    def write_in_order(self, found: Finding) -> None:
        records = found.result.records()
        if "json" in self.kinds:
            self._json.append({"image": found.source.label, **found.moment, "objects": records})
        if "csv" in self.kinds:
            place = [found.source.label, found.moment.get("frame"), found.moment.get("seconds")]
            self._csv.writerows(map(spreadsheet_text, [*place, *row(record)]) for record in records)
        if "coco" in self.kinds:
            self._add_to_coco(found, records)
        if "drawn" in self.kinds and found.frame and found.video:
            if self._video is None or self._video[0] is not found.source:
                self._close_video()
                path = self.folder / f"{found.source.stem}.webm"
                self._video = found.source, VideoFile(path, found.video.rate, found.result.size, found.video.is_live)
            self._video[1].write(np.asarray(found.result.draw()), found.frame.seconds)

    def _add_to_coco(self, found: Finding, records: Sequence[dict[str, Any]]) -> None:
        image_id, (width, height) = self._images.length + 1, found.result.size
        image = {"id": image_id, "file_name": found.source.name.as_posix(), "width": width, "height": height}
        self._images.append(image | found.moment)
        for record in records:
            x1, y1, x2, y2 = record["box"]
            ids = {"id": self._annotations.length + 1, "image_id": image_id, "category_id": record["class_id"] + 1}
            box = [x1, y1, round(x2 - x1, 3), round(y2 - y1, 3)]
            self._annotations.append(
                ids | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0, "score": record["score"]}
            )

    def _end_coco(self) -> None:
        file, spool = self._annotations.file, self._images.file
        self._annotations.end()
        self._images.end()
        file.write(',"images": ')
        spool.seek(0)
        shutil.copyfileobj(spool, file)
        file.write("}\n")

    def _close_video(self) -> None:
        if self._video:
            self._video[1].close()

    def _open(self, name: str, encoding: str = "utf-8") -> IO[str]:
        return self.enter_context(
            (self.folder / name).open("w", encoding=encoding, errors="backslashreplace", newline="")
        )

    def _path(self, name: str | Path) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
