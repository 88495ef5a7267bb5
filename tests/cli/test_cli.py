import os
import re
import shutil
import subprocess
import sys
import time
import venv
from pathlib import Path

import numpy as np
import pytest
from support.helpers import ROOT, python, script

from imperative.cli.demo import SAMPLE
from kernels_cpu.runtime import cache

RUN = "-m", "imperative", "run"


def test_run_is_like_python(tmp_path):
    script(tmp_path, "VALUE = 7", "project/sibling.py")
    source = """
        import atexit, pickle, sys, sibling
        class Own: ...
        atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Own())))))
        print(__name__, __file__, __package__, __spec__, sys.argv, sys.path[0])
        print(sibling.VALUE, input())
        sys.exit(5)
    """
    script(tmp_path, source, "project/train.py")
    words = "project/train.py", "--", "-h", "a b"
    plain, ours = (python(*how, *words, cwd=tmp_path, status=5, stdin="x") for how in ((), RUN))
    assert (ours.stdout, ours.stderr) == (plain.stdout, "")


@pytest.mark.parametrize("source", ["def f():\n    1 / 0\nf()\n", "print 'old'\n"])
def test_run_shows_the_traceback_that_python_would(tmp_path, source):
    path = script(tmp_path, source)
    assert python(*RUN, path, status=1).stderr == python(path, status=1).stderr


def test_run_takes_a_folder_and_names_a_missing_script(tmp_path):
    script(tmp_path, "import paddle; print(paddle.__name__)", "__main__.py")
    assert python(*RUN, tmp_path).stdout == "imperative\n"
    assert "absent.py" in python(*RUN, "absent.py", status=2).stderr


@pytest.mark.exhaustive
@pytest.mark.slow
def test_paddle_is_this_package_in_every_process(tmp_path):
    script(tmp_path, "raise ImportError('the real Paddle')", "site/paddle/__init__.py")
    source = """
        import multiprocessing, subprocess, sys
        import paddle.nn.functional as F
        from paddle.optimizer.lr import StepDecay
        from paddle.vision import datasets
        import imperative, paddle

        def same(_=None):
            return (
                paddle is imperative
                and F is imperative.nn.functional is sys.modules["paddle.nn.functional"]
                and F.__spec__.name == "imperative.nn.functional"
                and StepDecay is imperative.optimizer.lr.StepDecay
                and datasets is imperative.vision.datasets
                and F.relu(paddle.ones([500, 500])).sum().item() == 250_000
            )

        if __name__ == "__main__":
            print(same())
            for method in multiprocessing.get_all_start_methods():
                multiprocessing.set_start_method(method, force=True)
                with multiprocessing.Pool(1) as pool:
                    print(pool.apply(same))
                print(*paddle.io.DataLoader([0], collate_fn=same, num_workers=1), flush=True)
            child = "import paddle.nn; print(paddle.nn.__name__ == 'imperative.nn')"
            subprocess.run([sys.executable, "-c", child])
    """
    result = python(*RUN, script(tmp_path, source), PYTHONPATH=f"{ROOT}:{tmp_path / 'site'}")
    assert result.stdout.split() == ["True"] * 8


def test_a_module_that_is_not_offered_says_so(tmp_path):
    result = python(*RUN, script(tmp_path, "import paddle.sparse.nn"), status=1)
    assert "'paddle.sparse'. If Paddle has it, imperative does not offer it" in result.stderr


@pytest.mark.exhaustive
def test_the_demo_learns_shows_its_compilations_and_compiles_only_once(tmp_path):
    cold, warm = (
        python("-m", "imperative", "demo", IMPERATIVE_CACHE_DIR=tmp_path) for _ in range(2)
    )
    assert "compiling convolve" in cold.stderr
    assert "compiling" not in warm.stderr
    assert re.search(r"epoch 3: +\d+%", warm.stderr)
    assert re.search(r"\d+ images/s", warm.stdout)
    assert warm.stdout.splitlines()[-2].startswith("trace check passed")
    last = warm.stdout.splitlines()[-1]
    assert last == cold.stdout.splitlines()[-1]
    assert float(re.fullmatch(r"test accuracy: (0\.\d{4})", last)[1]) >= 0.84


def warm_up(root):
    """Leave a cache of only what `warmup` uses, without compiling again what other tests have."""
    (folder := root / cache.folder().name).mkdir()
    yesterday = time.time() - 24 * 3600
    for entry in cache.folder().glob("*-*"):
        os.utime(shutil.copy(entry, folder), (yesterday, yesterday))
    printed = python("-m", "imperative", "warmup", IMPERATIVE_CACHE_DIR=root).stdout
    assert f"kernels are ready in {folder}" in printed
    for entry in folder.iterdir():
        if entry.stat().st_mtime < yesterday + 3600:  # using an entry renews its date
            entry.unlink()


@pytest.mark.exhaustive
def test_after_warmup_only_unusual_formulas_compile(tmp_path):
    warm_up(tmp_path)
    every_op = "-c", "from support.op_table import run_table; run_table('float32')"
    settings = {"IMPERATIVE_CACHE_DIR": tmp_path, "IMPERATIVE_SHOW_COMPILATION": 1}
    compiled = python(*every_op, cwd=ROOT / "tests", **settings).stderr
    # One row moves int64 numbers, one scans positions, and one draws float64 numbers.
    wide = ["transpose for float64", "running_extreme for int64", "uniform for float64"]
    own_formula = "normalize_grad_sums for float32"  # in place of an activation's gradient
    assert re.findall("compiling (?!fused_)(.*),", compiled) == [own_formula, *wide]
    usual = """
        import imperative as paddle
        from imperative import nn

        model = nn.Sequential(
            nn.Conv2D(3, 24, 3), nn.BatchNorm2D(24), nn.Silu(), nn.Conv2D(24, 24, 1), nn.Mish(),
            nn.Conv2D(24, 24, 1), nn.LeakyReLU(0.2), nn.Conv2D(24, 24, 1),
        )
        nn.functional.mse_loss(y := model(paddle.randn([4, 3, 30, 30])), y.detach()).backward()
        paddle.optimizer.AdamW(0.003, parameters=model.parameters()).step()
    """
    assert "compiling" not in python(script(tmp_path, usual), **settings).stderr


def test_warmup_refuses_a_cache_that_it_cannot_write(tmp_path):
    folder = script(tmp_path, "") / "cache"
    message = python("-m", "imperative", "warmup", status=1, IMPERATIVE_CACHE_DIR=folder).stderr
    assert str(folder) in message
    assert "Set IMPERATIVE_CACHE_DIR" in message


def test_the_demo_names_a_bad_file_or_option(tmp_path):
    demo = "-m", "imperative", "demo"
    assert "train-images-idx3-ubyte" in python(*demo, "--data", tmp_path, status=1).stderr
    damaged = shutil.copytree(SAMPLE, tmp_path / "data") / "t10k-images-idx3-ubyte.gz"
    damaged.write_bytes(damaged.read_bytes()[:1000])
    message = python(*demo, "--data", damaged.parent, status=1).stderr
    assert message.startswith(f"imperative demo: {damaged} is truncated")
    assert "at least 1" in python(*demo, "--epochs", "0", status=2).stderr


@pytest.mark.exhaustive
def test_the_demo_runs_when_installed_from_a_wheel(tmp_path):
    def call(*words):
        return subprocess.run(words, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True)

    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    shutil.rmtree(source)
    venv.create(tmp_path / "env")
    (site,) = (tmp_path / "env").glob("lib/*/site-packages")
    (wheel,) = tmp_path.glob("*.whl")
    interpreter = tmp_path / "env/bin/python"
    call(sys.executable, "-m", "pip", "--python", interpreter, "install", "--no-deps", "-I", wheel)
    # Borrow this environment's dependencies, which saves downloading them again.
    (site / "dependencies.pth").write_text(str(Path(np.__file__).parents[1]))
    command = "env", "-u", "PYTHONPATH", tmp_path / "env/bin/imperative"
    assert "test accuracy: 0." in call(*command, "demo", "--epochs", "1").stdout
    where = script(tmp_path, "import paddle; print(paddle.__file__)")
    assert call(*command, "run", where).stdout.startswith(str(site))
