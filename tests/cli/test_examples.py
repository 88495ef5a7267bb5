"""The examples that train, for a part of their epochs."""

import re

import pytest
from PIL import Image
from support.helpers import ROOT, python


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "epochs"), [("autoencoder", 2), ("spatial_transformer", 6)])
def test_an_example_learns_and_saves_a_picture(tmp_path, name, epochs):
    printed = python(ROOT / "examples" / f"{name}.py", "--epochs", epochs, cwd=tmp_path).stdout
    before, after = map(float, re.search(r"before: (\S+), after: (\S+)", printed).groups())
    assert after < 0.6 * before
    with Image.open(tmp_path / f"{name}.png") as picture:
        assert picture.size == (14 * 60, 3 * 60)
