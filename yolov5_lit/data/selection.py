"""Which classes and images of a dataset a run uses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from yolov5_lit.data.dataset import SINGLE_CLASS_NAME, Dataset, Split
from yolov5_lit.errors import UserError


def training_images(dataset: Dataset, fraction: float = 1.0, most: int | None = None) -> tuple[Split, list[str]]:
    """The training split without copies of validation or test images, cut to size; and notes on what was done."""
    split, notes = dataset.split("train"), []
    is_copy = np.zeros(len(split), bool)
    for name in [name for name in ("val", "test") if name in dataset.splits]:
        copies = np.isin(split.images.digests, dataset.split(name).images.digests)
        if (is_copy | copies).all():
            notes.append(f"The training images are copies of the {name} images, so that score is not of unseen images.")
        else:
            is_copy |= copies
    if is_copy.any():
        notes.append(f"{is_copy.sum()} training images are copies of scored ones, and are not trained on.")
        split = split.subset(np.flatnonzero(~is_copy))
    count = min(max(round(fraction * len(split)), 1), most or len(split))
    if count < len(split):
        # By the hash of the bytes: the same images for every seed, and a smaller share lies within a larger one.
        chosen = np.argsort(split.images.digests, kind="stable")[:count]
        notes.append(f"Training on {count:,} of the {len(split):,} training images.")
        split = split.subset(np.sort(chosen))
    if split.objects.crowd.all():
        raise UserError("The training images hold no object of the chosen classes.")
    return split, notes


def in_classes_of_model(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """The dataset with its classes numbered as a trained model numbers them. They are matched by name."""
    names = tuple(names)
    if names == dataset.names:
        return dataset
    if names == (SINGLE_CLASS_NAME,):
        return dataset.as_single_class()
    new_labels, notes = positions_in(names, dataset.names), list(dataset.notes)
    known = new_labels >= 0
    unknown = [name for name, is_known in zip(dataset.names, known, strict=True) if not is_known]
    only_ids = tuple(map(str, range(len(names))))
    if (
        unknown
        and len(names) == len(dataset.names)
        and (only_ids in (names, dataset.names) or dataset.names == (SINGLE_CLASS_NAME,))
    ):
        new_labels = np.arange(len(names))
        notes.append("Classes are matched with the model's by position, since one side has no names for them.")
    elif not known.any():
        raise UserError(
            f"The model knows {_some(names)}, but the dataset has {_some(dataset.names)}. "
            "To learn these, fine-tune it: yolov5-lit train weights=... data.path=..."
        )
    elif unknown:
        notes.append(f"The model does not know {_some(unknown)}, so these classes are not scored.")
    ids: list[int | str | None] = [None] * len(names)
    for old, new in enumerate(new_labels):
        if new >= 0:
            ids[new] = dataset.category_ids[old]
    return replace(dataset.relabelled(new_labels, names, ids), notes=notes)


def positions_in(model_names: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Each name's place among a model's, in any letter case; -1 where it has none."""
    exact = {name: index for index, name in enumerate(model_names)}
    folded = {name.casefold(): index for name, index in exact.items()}
    return np.array([exact.get(name, folded.get(name.casefold(), -1)) for name in names])


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
