"""The command line knows every setting's name, and refuses any other, before it imports PyTorch."""

import sys
from dataclasses import fields, is_dataclass
from inspect import signature
from typing import get_origin

import pytest
from hydra.utils import get_class
from lightning import Trainer

from tests.helpers import run_process
from yolov5_lit import compose
from yolov5_lit.config.outline import _SCHEMAS, outline, refuse_unknown_keys
from yolov5_lit.config.overrides import parse
from yolov5_lit.errors import UserError


def names(schema, deep=True):
    """Gives for each field its own fields if it is a section, and otherwise whether it takes any key."""
    return {
        each.name: names(each.type, deep=False) if deep and is_dataclass(each.type) else get_origin(each.type) is dict
        for each in fields(schema)
    }


@pytest.mark.parametrize("path", sorted({path for _, classes in _SCHEMAS.values() for path in classes}))
def test_an_outline_has_the_names_of_its_schema(path):
    def without_inner_types(found):
        return {name: set(inner) if isinstance(inner, dict) else inner for name, inner in found.items()}

    assert without_inner_types(names(outline(path))) == without_inner_types(names(get_class(path)))


def test_every_keyword_of_lightnings_trainer_passes():
    refuse_unknown_keys("train", parse(f"trainer.{name}=1" for name in signature(Trainer).parameters))


@pytest.mark.parametrize("word", ["hyp.lro=0.1", "imgsz=32", "epochs=3", "modle=yolov5n", "model=yolov5nn", "data.x=1"])
def test_the_early_error_is_the_one_that_composing_gives(word):
    with pytest.raises(UserError) as early:
        refuse_unknown_keys("train", parse([word]))
    with pytest.raises(UserError) as late:
        compose(word)
    assert str(early.value) == str(late.value)


def test_a_study_is_told_of_its_own_keys():
    with pytest.raises(UserError, match=r"ablate has no setting 'variant'\. Did you mean 'variants'"):
        refuse_unknown_keys("ablate", parse(["study=a.yaml", "seeds=[0]", "variant=[spp]"]))


def test_no_command_imports_pytorch_to_refuse_a_key():
    commands = [[command, "wieghts=a.pt"] for command in _SCHEMAS] + [["train", "trainer.max_epoch=3"]]
    script = f"""
import sys
from yolov5_lit.cli.main import main
sys.stderr = sys.stdout
for words in {commands}:
    try:
        main(words)
    except SystemExit:
        assert "torch" not in sys.modules
"""
    shown = run_process([sys.executable, "-c", script])
    assert shown.count("Did you mean 'weights'?") == len(_SCHEMAS) and "Did you mean 'max_epochs'?" in shown
