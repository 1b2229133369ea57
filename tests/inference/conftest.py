from dataclasses import replace

import pytest

from yolov5_lit import load_weights, save_weights

ODD_NAMES = ('=1+1, "a"', "<b>x</b>", "红细胞")


@pytest.fixture(scope="session")
def weights(trained):
    return trained / "best.safetensors"


@pytest.fixture(scope="session")
def oddly_named(weights, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "odd.safetensors"
    save_weights(replace(load_weights(weights), names=ODD_NAMES), path)
    return path


@pytest.fixture(scope="session")
def photos(shapes):
    return sorted((shapes / "images/val").iterdir())
