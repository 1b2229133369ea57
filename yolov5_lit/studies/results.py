"""What a report needs to know about one run."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class RunResult:
    dataset: str
    variant: str
    seed: int
    status: str  # "finished", "failed" or "missing"
    scores: dict[str, Any] = field(default_factory=dict)  # `coco_scores` plus "analysis"; empty unless finished
    compared_on: str = ""  # such as "the test split, with the best validation epoch's weights"
    curve: list[tuple[int, float]] = field(default_factory=list)  # epoch, validation AP
    epochs: int = 0
    parameters: int = 0
    gflops: float = 0.0
    latency_ms: float | None = None
    train_seconds: float | None = None  # None for a variant that only re-scores the baseline's weights

    @property
    def finished(self) -> bool:
        return self.status == "finished"
