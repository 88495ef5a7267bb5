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


def assert_close(got, want, tolerance=1e-5):
    """Same shape, and no element further off than `tolerance` times the largest expected one."""
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape
    scale = np.abs(want[np.isfinite(want)].astype(float)).max(initial=1e-2)
    np.testing.assert_allclose(got.astype(float), want.astype(float), 0, tolerance * scale)


def python(*args, cwd=None, status=0, stdin=None, ranks=None, **environment):
    """Run Python on this checkout, under mpiexec if there are `ranks`, and check how it exits."""
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks)] if ranks else []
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
