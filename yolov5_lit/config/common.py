"""The settings that every command has."""

from dataclasses import dataclass, field


@dataclass
class Common:
    weights: str | None = None
    output_dir: str | None = None  # null: runs/COMMAND/DATE_TIME
    trust: list[str] = field(default_factory=list)  # modules that a weights file may name
    choices: dict[str, str] = field(default_factory=dict)  # filled in: the model, hyp, ablation, ... that were picked
