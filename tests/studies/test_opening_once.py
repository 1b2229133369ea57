"""A study looks at its dataset's files once for all the arms that it checks, and anew afterwards."""

from yolov5_lit.config.overrides import parse
from yolov5_lit.data.generated import write_shapes
from yolov5_lit.data.readers import cache
from yolov5_lit.data.readers.opening import open_dataset
from yolov5_lit.studies.arms import arms_of
from yolov5_lit.studies.plan import plan_study


def test_checking_arms_opens_the_dataset_once_and_a_later_edit_is_seen(tiny, tmp_path, monkeypatch):
    dataset = write_shapes(tmp_path / "own", train=4, val=2)
    objects = len(open_dataset(dataset).split("train").objects.labels)
    plan = plan_study(parse([*tiny, f"data.path={dataset}", "variants=[spp,no_ema]", "seeds=[0]"]), None)
    looks, is_fresh = [], cache._is_fresh
    monkeypatch.setattr(cache, "_is_fresh", lambda arrays: looks.append(1) or is_fresh(arrays))
    assert len(arms_of(plan, tmp_path / "study")) == 3 and len(looks) <= 2  # Reading anew takes two looks.

    with next((dataset / "labels/train").iterdir()).open("a") as file:
        file.write("\n0 0.5 0.5 0.123 0.123\n")
    assert len(open_dataset(dataset).split("train").objects.labels) == objects + 1
