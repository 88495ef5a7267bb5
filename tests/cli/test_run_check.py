"""`imperative run --check`. A line that it must report ends in `# certain` or `# possible`."""

import re
import sys

import pytest
from support.helpers import ROOT, script

from imperative.cli.main import main

HEAD = "import os, sys, numpy as np, paddle.fluid as fluid\nflag = len(sys.argv) > 1\n"


@pytest.fixture(autouse=True)
def recursion_limit():
    limit = sys.getrecursionlimit()
    yield
    sys.setrecursionlimit(limit)


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Checks script.py, compares the report with all the files' marks, and returns it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "site-packages")])

    def run(source, head=HEAD):
        path = script(tmp_path, source)
        path.write_text(head + path.read_text())
        status, printed = main(["run", "--check", "script.py"]), capsys.readouterr().out
        parts = printed.partition("may never run")[::2]
        for mark, part in zip(["certain", "possible"], parts, strict=True):
            marked = {
                f"{file.relative_to(tmp_path)}:{number}"
                for file in tmp_path.rglob("*.py")
                for number, line in enumerate(file.read_text().split("\n"), 1)
                if line.endswith(f"# {mark}")
            }
            assert set(re.findall(r"(?m)^(\S+:\d+): ", part)) == marked, printed
            assert mark == "possible" or status == bool(marked)
        return printed

    return run


def test_python_2(check, tmp_path):
    script(tmp_path, "unicode  # certain", "lib/tools.py")
    printed = check("""
        import cPickle  # certain
        sys.path.append(os.path.join(os.path.dirname(__file__), "lib"))
        import tools
        open("ran", "w")
        try:
            print "loss", (1 +  # certain
                2)
        except ValueError, error:  # certain
            pass
        {}.iteritems()  # certain
        def numbers():
            yield from xrange(3)
        numbers().next()  # certain
        if sys.version_info[0] == 2 or sys.version_info.major < 3:
            import Queue
    """)
    assert "cPickle is a module of Python 2" in printed
    assert not (tmp_path / "ran").exists()


def test_names_arguments_and_members(check, tmp_path):
    script(tmp_path, "from .deep import build", "nets/__init__.py")
    deep = """
        from paddle.fluid.layers import *
        from paddle.fluid.layers import nn as ops, Nine  # certain
        def build(x):
            ops.conv9d  # certain
            return relu(fc(x, 1)), relu9(x)  # certain
    """
    script(tmp_path, deep, "nets/deep.py")
    printed = check("""
        from nets import build, absent  # certain
        import not_a_package  # certain
        from paddle.fluid.incubate.fleet.collective import fleet
        build(fluid.layers.data("x", [1], lod_level=0))
        fluid.layers.data("x", [1], lod_level=1)  # certain
        fluid.layers.sequence_pool(0)  # certain
        fleet.init()  # certain
        fluid.layers.fc(0, 1, colour="red")  # certain
        fluid.layers.fc(*range(3), **{})
        fluid.Scope(1, 2, 3, 4)  # certain
        exe = fluid.Executor(fluid.CPUPlace())
        exe.run(feed={}, speed=9)  # certain
        exe.sprint()  # certain
        fluid.layers.own = print
        fluid.layers.own()
        class Net(fluid.dygraph.Layer):
            def __init__(self):
                super(Net, self).__init__()
                self.conv = fluid.dygraph.Conv2D("old", 3, 3, name_scope="early")
                self.conv.sparkle()  # certain
            def forward(self, x):
                self.sublayers(), self.conv(x), self.later()
                return self.glitter()  # certain
        net = Net()
        net.later = print
        net(1)
    """)
    assert "fluid.layers.fc does not take colour=" in printed
    assert "sequence_pool is not offered. LoD tensors and sequence ops are out of scope" in printed
    assert "not_a_package is not installed" in printed


def test_code_that_may_never_run_does_not_fail_the_check(check):
    check("""
        try:
            import not_a_package
        except ImportError:
            pass
        try:
            fluid.a  # possible
        except AttributeError:
            pass
        def never_called():
            fluid.b  # possible
        def build(is_test=False):
            if is_test:
                fluid.c  # possible
        build()
        if flag:
            fluid.d  # possible
        flag and fluid.e  # possible
        if hasattr(fluid, "f"):
            fluid.f
        step = 0
        for line in sys.stdin:
            if step:
                fluid.g  # possible
            if line:
                continue
            step = fluid.h  # possible
        def leaves():
            if flag:
                return
            fluid.i  # possible
        leaves()
        if flag:
            sys.exit(0)
        fluid.j  # possible
    """)


def test_what_every_path_meets_is_certain(check):
    check("""
        def train(use_cuda):
            if use_cuda and not fluid.core.is_compiled_with_cuda():
                return
            if flag:
                sys.exit("no data")
            for epoch in range(3):
                with fluid.dygraph.guard():
                    fluid.a  # certain
        if flag:
            fluid.b  # certain
        elif not flag:
            fluid.c  # certain
        else:
            raise ValueError
        try:
            fluid.d  # certain
        except KeyError:
            pass
        try:
            fluid.e  # certain
        except Exception:
            sys.exit(1)
        class Small:
            def build(self):
                fluid.f  # certain
        class Large:
            def build(self):
                fluid.g  # certain
        (Small if flag else Large)().build()
        def endless():
            endless()
        if __name__ == "__main__":
            train(flag), endless()
    """)


def test_installed_packages_are_read_if_they_use_paddle_and_never_run(check, tmp_path):
    core = """
        from paddle import fluid
        open("ran", "w")
        class Agent:
            def __init__(self):
                self.build()
            def learn(self):
                fluid.a  # certain
            def unused(self):
                fluid.b
    """
    script(tmp_path, core, "site-packages/agents/core.py")
    script(tmp_path, "from agents.core import *", "site-packages/agents/__init__.py")
    script(tmp_path, "open('ran', 'w'); print 'old'", "site-packages/other.py")
    check("""
        import agents, other
        class Own(agents.Agent):
            def build(self):
                self.learn()
        Own()
    """)
    assert not (tmp_path / "ran").exists()


def test_removed_names_are_put_back_only_for_fluid(check):
    source = """
        import numpy as np
        from scipy.misc import imsave  # old
        from PIL import Image
        np.float, Image.ANTIALIAS  # old
        np.lookfor  # certain
    """
    check(source)
    check(source.replace("# old", "# certain"), head="import paddle\n")


def test_a_long_chain_of_imports(check, tmp_path):
    for i in range(150):
        script(tmp_path, f"import link{i + 1}" + "  # certain" * (i == 149), f"link{i}.py")
    check("import link0")


def test_a_script_that_works_and_one_that_is_absent(capsys):
    assert main(["run", "--check", str(ROOT / "tests/fluid/fluid_digits.py")]) == 0
    assert capsys.readouterr().out == "no certain problems and no possible ones in 1 file\n"
    assert main(["run", "--check", "absent.py"]) == 2
    assert "absent.py" in capsys.readouterr().err
