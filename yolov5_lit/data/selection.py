"""Which classes and images of a dataset a run uses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from yolov5_lit.data.dataset import SINGLE_CLASS_NAME, Dataset, Split
from yolov5_lit.errors import UserError


def training_images(dataset: Dataset, fraction: float = 1.0, most: int | None = None) -> tuple[Split, list[str]]:
    """The training split without copies of validation or test images, cut to size; and notes on what was done."""
    split, notes = dataset.split("train"), []
    scored = [other.images.digests for name, other in dataset.splits.items() if name != "train"]
    is_copy = np.isin(split.images.digests, np.concatenate(scored)) if scored else np.zeros(len(split), bool)
    if is_copy.all():
        notes.append(
            "Every training image is a copy of a scored one, so the score shows only how well they were learnt."
        )
    elif is_copy.any():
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
    position = {name.casefold(): index for index, name in enumerate(names)} | {name: i for i, name in enumerate(names)}
    new_labels = np.array([position.get(name, position.get(name.casefold(), -1)) for name in dataset.names])
    known, in_order = new_labels >= 0, np.arange(len(new_labels))
    unknown = [name for name, is_known in zip(dataset.names, known, strict=True) if not is_known]

    # Lists that agree in most places differ only in spelling, such as "tvmonitor" for "tv".
    is_unnamed = any(all(name.isdigit() for name in each) for each in (names, dataset.names))
    mostly_agree = known.mean() > 0.5 and (new_labels == in_order)[known].all()
    notes = list(dataset.notes)
    if unknown and len(names) == len(dataset.names) and (is_unnamed or mostly_agree):
        new_labels = in_order
        notes.append(f"Classes are matched with the model's by position, since it has none named {_some(unknown)}.")
    elif not known.any():
        raise UserError(
            f"The model knows {_some(names)}, but the dataset has {_some(dataset.names)}. "
            "Fine-tune it first: yolov5-lit train weights=... data.path=..."
        )
    elif unknown:
        notes.append(f"The model does not know {_some(unknown)}, so these classes are not scored.")
    ids: list[int | str | None] = [None] * len(names)
    for old, new in enumerate(new_labels):
        if new >= 0:
            ids[new] = dataset.category_ids[old]
    return replace(dataset.relabelled(new_labels, names, ids), notes=notes)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
