"""`hyp.optimizer=auto`, the rule by which the recipe of YOLOv8 and its successors chooses an optimiser."""

import logging
import math
from dataclasses import replace

from yolov5_lit.optim.settings import Optimisation

log = logging.getLogger(__name__)

MOST_STEPS_FOR_ADAMW = 10_000


def nominal_steps(settings: Optimisation, images: int, batch_size: int, epochs: int) -> int:
    return math.ceil(images / max(batch_size, settings.nominal_batch_size or 1)) * epochs


def with_optimizer_chosen(
    settings: Optimisation, images: int, batch_size: int, epochs: int, num_classes: int
) -> Optimisation:
    """Replaces `auto` with MuSGD for a long run, and with AdamW for a short one. Any other optimiser stays.

    The choice depends only on what a resumed run keeps, so that run makes the same one.
    """
    if settings.optimizer != "auto":
        return settings
    steps = nominal_steps(settings, images, batch_size, epochs)
    if steps > MOST_STEPS_FOR_ADAMW:
        chosen = replace(settings, optimizer="musgd")
    else:
        lr0 = settings.lr0 / (4 + num_classes)
        # The published rule rounds to six decimals, which must not leave a run with no learning rate at all.
        chosen = replace(settings, optimizer="adamw", lr0=round(lr0, 6) or lr0, momentum=0.9)
    log.info(
        "hyp.optimizer=auto chose %s for this run of %d steps, with learning rate %g and momentum %g",
        *(chosen.optimizer, steps, chosen.lr0, chosen.momentum),
    )
    return chosen
