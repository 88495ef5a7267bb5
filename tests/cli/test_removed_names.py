"""What `imperative run` puts back, and the version that a script's packages see."""

import numpy as np
import pytest
from support.helpers import python, script

from imperative.cli import old_images

RUN = "-m", "imperative", "run"


def test_removed_names_work_and_cost_nothing_until_their_library_is_imported(tmp_path):
    script(tmp_path, "from agents.core import seen", "agents/__init__.py")
    script(tmp_path, "from paddle import fluid, __version__ as seen", "agents/core.py")
    source = """
        import sys
        assert not {"scipy.misc", "PIL.Image"} & set(sys.modules)
        import inspect, random, time, numpy as np, yaml
        from collections import Iterable
        from distutils.util import strtobool
        from PIL import Image
        from scipy.misc import imread, imsave
        assert Image.ANTIALIAS == Image.Resampling.LANCZOS and time.clock() > 0 == strtobool("no")
        assert yaml.load("a: 1") == yaml.load("a: 1", Loader=yaml.SafeLoader) == {"a": 1}
        assert np.product([2, 3]) == np.asscalar(np.array([6], np.int)) == 6
        assert np.fromstring(b"ab", np.uint8).tolist() == [97, 98]
        assert np.fromstring("1 2", sep=" ").tolist() == [1, 2]
        assert inspect.getargspec(lambda a, b=1, **c: 0) == (["a", "b"], None, "c", (1,))
        assert random.sample({3: 4}.keys(), 1) == [3]
        assert np.array([(np.ones(2), 0), (np.ones(2), 1)])[:, 1].tolist() == [0, 1]
        imsave("a.png", [[-1.0, 0.0, 1.0]])
        assert imread("a.png").tolist() == [[0, 128, 255]]

        import paddle.version
        print(paddle.__version__)
        import agents
        print(agents.seen, paddle.version.major, "%d" % np.ones(1), np.arange(3).ptp())
    """
    printed = python(*RUN, script(tmp_path, source), cwd=tmp_path).stdout
    assert printed.split() == ["3.3.1", "1.8.5", "1", "1", "2"]


@pytest.mark.exhaustive
def test_a_package_of_paddle_2_that_imports_fluid_keeps_the_version(tmp_path):
    script(tmp_path, "import paddle.fluid\nfrom paddle import nn", "suite.py")
    source = "import suite, paddle; print(paddle.__version__)"
    assert python(*RUN, script(tmp_path, source)).stdout == "3.3.1\n"


@pytest.mark.exhaustive
def test_ragged_rows_are_only_for_the_script_and_numba_still_compiles_np_array(tmp_path):
    source = """
        import numba, numpy as np, paddle.fluid
        print(numba.njit(lambda: np.array([1, 2]).sum())())
        paddle.to_tensor([[1], [2, 3]])
    """
    result = python(*RUN, script(tmp_path, source), status=1)
    assert (result.stdout, "ValueError" in result.stderr) == ("3\n", True)


def test_old_image_functions():
    planes = np.arange(3 * 4 * 6, dtype=np.uint8).reshape(3, 4, 6)
    pixels = planes.transpose(1, 2, 0)
    assert (np.array(old_images.toimage(planes)) == pixels).all()
    for size in (8, 12), 200, 2.0:
        doubled = old_images.imresize(pixels, size, "nearest")
        assert (doubled == pixels.repeat(2, 0).repeat(2, 1)).all()
    assert old_images.bytescale([0.0, 0.5, 2.0], 0, 1).tolist() == [0, 128, 255]
    with pytest.raises(ValueError, match=r"two axes.*\(5,\)"):
        old_images.toimage(np.ones(5))
