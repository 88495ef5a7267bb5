"""What each release pickled still loads, and works as it did."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[1] / "saved" / "lib"))
from released import RELEASES, api, assert_same, flattened, read, user

OBJECTS = {
    f"{release.name}/{name}": entry
    for release in RELEASES
    for name, entry in read(release / "objects.pickle.xz").items()
}
# Names that were today's objects, which their pickles therefore name.
PARTED = {
    f"imperative.fluid.dygraph.{name.removeprefix('nn.')}": f"imperative.{name}"
    for name in ("grad", "nn.LayerList", "nn.ParameterList", "nn.Sequential")
}
PARTED |= {
    f"imperative.{name}": f"imperative.{was}"
    for name, was in {
        # The same functions, without the wrapper that gives `add` its keyword aliases.
        "Tensor.__add__": "add",
        "Tensor.__mul__": "multiply",
        "Tensor.__sub__": "subtract",
        "fluid.backward.append_backward": "static.append_backward",
        "fluid.clip.GradientClipByGlobalNorm": "nn.ClipGradByGlobalNorm",
        "fluid.clip.GradientClipByNorm": "nn.ClipGradByNorm",
        "fluid.clip.GradientClipByValue": "nn.ClipGradByValue",
        "fluid.io.DataLoader.from_generator.__call__": "fluid.io.PyReader.__iter__",
        "fluid.io.PyReader.__call__": "fluid.io.PyReader.__iter__",
        "static.Scope.var": "static.Scope.find_var",
    }.items()
}


@pytest.mark.parametrize("name", OBJECTS)
def test_an_object_works_after_loading(name, tmp_path, monkeypatch):
    pickled, recorded = OBJECTS[name]
    monkeypatch.chdir(tmp_path)
    with user.fresh_state():
        assert_same(pickle.loads(pickled)(), recorded)


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_functions_and_classes_load_as_the_public_ones(release):
    broken = []
    for path, pickled in read(release / "references.pickle.xz").items():
        try:
            if (loaded := pickle.loads(pickled)) != api.resolve(PARTED.get(path, path)):
                broken.append(f"{path} loads as {loaded}")
        except (ImportError, AttributeError) as error:
            broken.append(f"{path}: {error}")
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    "result", [[[1e3, -1e-3], "a"], [[1e3, 1e-3], "b"], [[1e3, 1e-3]], [[1e3, np.nan], "a"]]
)
def test_another_result_is_noticed(result):
    with pytest.raises(AssertionError):
        assert_same(result, flattened([[1e3, 1e-3], "a"]))
