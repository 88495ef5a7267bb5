import inspect
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import imperative as paddle

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent
FAILS = "any status but 0"


def normal(*shape, seed=0, dtype="float32"):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def leaf(values, dtype=None):
    return paddle.to_tensor(values, dtype, stop_gradient=False)


def assert_close(got, want, rtol=1e-5, atol=0):
    """Same shape, and |got - want| <= atol + rtol * (|want| + 0.01) for each element.

    `atol` is for terms that cancel, and may be an array. So that a generous one cannot hide a
    fault, no element is allowed more than `rtol` alone allows the largest.
    """
    sizes = np.abs(np.asarray(want).astype(float))
    largest = sizes[np.isfinite(sizes)].max(initial=0.01)
    with np.errstate(invalid="ignore"):  # an `rtol` of 0 times infinity
        assert_within(got, want, np.minimum(atol + rtol * (sizes + 0.01), rtol * largest))


def assert_within(got, want, allowed):
    """Same shape, the same infinities and NaNs, and |got - want| <= allowed for the rest."""
    got, want = np.asarray(got).astype(float), np.asarray(want).astype(float)
    assert got.shape == want.shape
    is_finite = np.isfinite(want)
    if not is_finite.all():
        np.testing.assert_array_equal(got[~is_finite], want[~is_finite])
    got, want, allowed = (each[is_finite] for each in np.broadcast_arrays(got, want, allowed))
    (wrong,) = np.nonzero(~(abs(got - want) <= allowed))
    if wrong.size:
        worst = wrong[np.argmax((abs(got - want) - allowed)[wrong])]
        raise AssertionError(
            f"{wrong.size} of {is_finite.size} elements differ. The worst is at "
            f"{np.argwhere(is_finite)[worst].tolist()}: got {got[worst]:.9g}, "
            f"expected {want[worst]:.9g} within {allowed[worst]:.3g}"
        )


def rounding(magnitudes):
    """The `atol` of float32 sums, given the sum of the absolute values of each one's terms."""
    return 4 * np.finfo(np.float32).eps * np.asarray(magnitudes, float)


def python(*args, cwd=None, status=0, stdin=None, ranks=None, options=(), **environment):
    """Run Python on this checkout, under mpiexec if there are `ranks`, and check how it exits."""
    mpiexec = Path(sys.executable).with_name("mpiexec")
    launcher = [mpiexec, *options, "-n", str(ranks)] if ranks else []
    result = subprocess.run(
        [*launcher, sys.executable, *map(str, args)],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | {k: str(v) for k, v in environment.items()},
        cwd=cwd,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=900,
    )
    as_expected = result.returncode != 0 if status == FAILS else result.returncode == status
    assert as_expected, result.stdout[-3000:] + result.stderr[-3000:]
    return result


def script(folder, source, name="script.py"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source))
    return path


def marked_line(code):
    """The number of the line in a function or class that is marked `# here`."""
    lines, first = inspect.getsourcelines(code)
    return first + next(i for i, line in enumerate(lines) if "# here" in line)
