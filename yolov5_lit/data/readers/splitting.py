"""Makes the splits fit to train and score on: labelled, apart from each other, and with one to validate on."""

import hashlib
import itertools
import os

import numpy as np

from yolov5_lit.data.dataset import Split
from yolov5_lit.data.readers.disk import stem
from yolov5_lit.data.readers.locating import SPLITS
from yolov5_lit.data.readers.report import DatasetFaultsError, Report

HELD_OUT_FRACTION = 0.2


def settle_splits(
    found: dict[str, Split], root: str, report: Report, hold_out: bool = True
) -> tuple[dict[str, Split], bool]:
    """The final splits, and whether "val" was taken from the training images."""
    splits = dict(found)
    if "test" in splits and len(splits) > 1 and not len(splits["test"].objects.image):
        report.note(f"The test split ({len(splits.pop('test')):,} images) has no labels and is left out.")
    if "train" in splits:
        _separate_train(splits, report)
    _require_labels(splits, root, report)
    held_out = hold_out and "train" in splits and "val" not in splits
    if held_out:
        splits["train"], splits["val"] = _hold_out(splits["train"], root)
        report.note(
            f"There is no separate validation split, so {len(splits['val']):,} of the training images are held out. "
            "They are chosen by file name and do not depend on the seed."
        )
    splits = {name: splits[name] for name in SPLITS if name in splits}
    _report_identical_images(splits, report)
    return splits, held_out


def _paths(split: Split) -> list[bytes]:
    joined = split.images.paths.values.tobytes()
    return [joined[start:end] for start, end in itertools.pairwise(split.images.paths.starts.tolist())]


def _separate_train(splits: dict[str, Split], report: Report) -> None:
    for name in [name for name in ("val", "test") if name in splits]:
        train, other = _paths(splits["train"]), set(_paths(splits[name]))
        shared = np.array([path in other for path in train], bool)
        if train and shared.all() and len(train) == len(other):
            report.note(f"The {name} split is the very same files as train, and is not used.")
            del splits[name]
        elif shared.any():
            first = splits["train"].path(int(shared.argmax()))
            report.count(f"Files listed in both train and {name}, removed from train", first, int(shared.sum()))
            splits["train"] = splits["train"].subset(np.flatnonzero(~shared))


def _require_labels(splits: dict[str, Split], root: str, report: Report) -> None:
    faults = []
    for name, split in splits.items():
        if not len(split):
            faults.append(f"{root}: the {name} split has no usable image of its own")
        elif not len(split.objects.image):
            faults.append(
                f"{split.path(0).parent}: none of the {len(split):,} images of the {name} split has a label; "
                "are the label files in another folder, or under other names?"
            )
    if faults:
        raise DatasetFaultsError(faults + report.faults)


def _hold_out(train: Split, root: str) -> tuple[Split, Split]:
    hashes = [hashlib.sha256(os.fsencode(stem(os.fsdecode(path)))).digest() for path in _paths(train)]
    ranked = np.array(sorted(range(len(train)), key=hashes.__getitem__))
    has_labels = np.isin(ranked, train.objects.image[~train.objects.crowd])
    labelled, background = ranked[has_labels], ranked[~has_labels]
    if len(labelled) < 2:
        raise DatasetFaultsError([f"{root}: with no validation split, two labelled images are needed to make one"])
    held = np.zeros(len(train), bool)
    held[labelled[: max(1, round(HELD_OUT_FRACTION * len(labelled)))]] = True
    held[background[: round(HELD_OUT_FRACTION * len(background))]] = True
    return train.subset(np.flatnonzero(~held)), train.subset(np.flatnonzero(held))


def _report_identical_images(splits: dict[str, Split], report: Report) -> None:
    for (name, split), (other_name, other) in itertools.combinations(splits.items(), 2):
        twins = np.isin(split.images.digests, other.images.digests)
        if twins.any():
            first = int(twins.argmax())
            twin = int((other.images.digests == split.images.digests[first]).argmax())
            example = f"{split.path(first)} and {other.path(twin)}"
            report.count(f"Images in {name} that are identical to one in {other_name}", example, int(twins.sum()))
