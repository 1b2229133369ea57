"""YOLO9000's joint training: the model's classes are a tree, and some images have a class but no box."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import Dataset

from yolov5_lit.data.augment.plan import IMAGES_PER_PLAN
from yolov5_lit.data.batches import TrainingBatches, TrainingRequest
from yolov5_lit.data.dataset import Split
from yolov5_lit.data.readers import open_dataset
from yolov5_lit.data.readers.tree import read_map, read_tree
from yolov5_lit.errors import UserError
from yolov5_lit.structures import Batch, Targets

_STREAM = 2**41  # positions that no image with boxes has


class TreeClasses:
    """A dataset's classes as nodes of a tree, and the images that have only a class."""

    def __init__(self, names: Sequence[str], tree: str, tree_map: str | None, class_images: str | None) -> None:
        nodes = read_tree(Path(tree).expanduser())
        self.parents = nodes.parents
        self.labels = (
            read_map(Path(tree_map).expanduser(), len(names), len(self.parents))
            if tree_map
            else nodes.nodes_of(names, "data.path (which data.tree_map can map)")
        )
        if len(set(self.labels)) < len(self.labels):
            raise UserError("Two of the dataset's classes are one node of the tree.")
        self.names = nodes.distinct_names(dict(zip(self.labels, names, strict=True)))
        self.class_images: Split | None = None
        if class_images:
            dataset = open_dataset(Path(class_images), class_folders=True, hold_out=False)
            self.class_images = dataset.split("train").relabelled(
                np.array(nodes.nodes_of(dataset.names, "data.class_images"))
            )

    def __str__(self) -> str:
        unboxed = f", and {len(self.class_images):,} images have a class but no box" if self.class_images else ""
        return f"The model's classes are a tree of {len(self.names):,} nodes{unboxed}."


@dataclass
class JointBatches(Dataset[Batch]):
    """Adds `ratio` images with only a class for each image with boxes."""

    boxed: TrainingBatches
    classified: TrainingBatches
    ratio: float

    def __getitem__(self, request: TrainingRequest) -> Batch:
        first, split = self.boxed[request], self.classified.store.split
        count, start = max(round(self.ratio * len(request.images)), 1), int(request.positions[0])
        random = np.random.default_rng([self.boxed.seed, request.epoch, _STREAM + start])
        images = random.integers(len(split), size=count)
        positions = random.integers(2 * _STREAM, 2**62, size=count)
        second = self.classified[
            request._replace(images=images[:, None].repeat(IMAGES_PER_PLAN, 1), positions=positions)
        ]
        unboxed = (
            len(first.images) + torch.arange(count),
            torch.tensor(split.objects.labels[images]),
            -torch.ones(count, 4),
        )
        targets = Targets(*map(torch.cat, zip(first.targets, unboxed, strict=True)))
        return Batch(
            torch.cat([first.images, second.images]), targets, torch.cat([first.indices, torch.full((count,), -1)])
        )
