"""Names and habits that only some public programs have."""

import hashlib
import logging
import pickle

import numpy as np
import pytest
from support.datasets import archive
from support.helpers import python, script

from imperative import compat, dataset, fluid
from imperative.fluid import dygraph, framework, layers
from imperative.vision.datasets import Cifar10, Cifar100

pytestmark = pytest.mark.usefixtures("fresh_programs")
exe = fluid.Executor(fluid.CPUPlace())


def test_old_paths_can_be_imported(run_as_paddle, tmp_path):
    source = """
        from paddle.dataset.cifar import test100, train100
        from paddle.fluid.data import data
        from paddle.fluid.dataloader.dataset import Dataset
        from paddle.fluid.dygraph.backward_strategy import BackwardStrategy
        from paddle.fluid.dygraph.dygraph_to_static.program_translator import ProgramTranslator
        from paddle.fluid.framework import IrGraph, ParamBase
        from paddle.fluid.input import embedding
        from paddle.fluid.io import multiprocess_reader
        from paddle.fluid.layers.device import get_places
        from paddle.reader.decorator import shuffle
    """
    found = run_as_paddle(script(tmp_path, source))
    assert found["data"] is fluid.data
    assert fluid.data("x", [2]).shape == [2]
    with pytest.raises(NotImplementedError, match=r"IrGraph is not offered.*graph passes"):
        found["IrGraph"]()


def test_py_func_may_return_numbers():
    w = layers.create_parameter([2], "float32", default_initializer=fluid.initializer.Constant(3))
    y, loss = fluid.data("y", [2]), fluid.default_main_program().create_var("loss", [1])
    layers.py_func(lambda a, b: np.mean(a * b), [w, y], loss, lambda a, b, _, d: (b * d / 2, 0))
    fluid.optimizer.SGD(1).minimize(loss)
    exe.run(fluid.default_startup_program())
    got = [exe.run(feed={"y": np.float32([2, 4])}, fetch_list=[loss])[0].tolist() for _ in "12"]
    assert got == [[9], [4]]


def test_the_check_of_the_installation_leaves_the_program_empty(capsys):
    fluid.install_check.run_check()
    assert "works" in capsys.readouterr().out
    assert not fluid.default_main_program().ops


def test_a_description_can_only_hide_sizes():
    x = layers.create_global_var([3, 2], 0, "float32", name="x")
    x.desc.set_shape([-1, 2])
    assert (x.desc.name(), x.desc.shape(), x.lod_level) == ("x", [3, 2], 0)
    with pytest.raises(ValueError, match=r"x has shape \[3, 2\]\. For \[2, 3\], use reshape"):
        x.desc.set_shape([2, 3])


def test_switching_the_default_programs():
    first, main, startup = fluid.Program(), fluid.Program(), fluid.Program()
    with fluid.program_guard(first, fluid.Program()):
        assert framework.switch_main_program(main) is first
        framework.switch_startup_program(startup)
        layers.fc(fluid.data("x", [1, 2]), 1)
        with pytest.raises(TypeError, match="expected a Program, got NoneType"):
            framework.switch_main_program(None)
    assert (bool(first.ops), bool(main.ops), bool(startup.ops)) == (False, True, True)


def test_the_tracers_guard_evaluates_without_gradients():
    with dygraph.guard():
        linear, x = dygraph.Linear(8, 1), dygraph.to_variable(np.ones((1, 8), "float32"))
        with dygraph.base._switch_tracer_mode_guard_(is_train=False):
            assert linear(x).stop_gradient
            assert layers.dropout(x, 0.5).tolist() == [[0.5] * 8]
        assert not linear(x).stop_gradient


def test_copies_of_paddles_layers():
    from imperative.fluid.dygraph.nn import _varbase_creator, core, in_dygraph_mode, utils

    class Convolution(dygraph.Conv2D):
        def __init__(self):
            dygraph.Layer.__init__(self)
            self._stride = self._dilation = utils.convert_to_list(1, 2, "stride")
            self._padding, self._groups, self._act, self.bias = [0, 0], None, None, None
            two = fluid.initializer.Constant(2)
            self.weight = self.create_parameter([1, 1, 1, 1], default_initializer=two)

    with dygraph.guard():
        layer, x = Convolution(), dygraph.to_variable(np.float32([[[[1, 2]]]]))
        y, out = layer(x), _varbase_creator(dtype=x.dtype)
        flag = "use_mkldnn", core.globals()["FLAGS_use_mkldnn"]
        assert core.ops.matmul(y, x, out, "transpose_X", False, "transpose_Y", True, *flag) is out
        out.backward()
        assert (out.item(), layer.weight.gradient().item(), in_dygraph_mode()) == (10, 5, True)


def test_cifar_100_gives_the_fine_labels(server, monkeypatch):
    content = server.files["/cifar.tar.gz"] = archive(fine_labels=[98, 99])
    monkeypatch.setattr(Cifar100, "URL", Cifar10.URL)
    monkeypatch.setattr(Cifar100, "_TEST_FILE", "test_batch")
    monkeypatch.setattr(Cifar100, "MD5", hashlib.md5(content).hexdigest())
    assert [label for _, label in dataset.cifar.test100()()] == [98, 99]


def test_text_and_bytes():
    assert compat.to_text({b"a": [b"b", 1, None]}) == {"a": ["b", 1, None]}
    names = ["é"]
    assert compat.to_bytes(names, inplace=True) is names
    assert names == [b"\xc3\xa9"]


def test_a_logger_of_its_own(capsys):
    logger = fluid.log_helper.get_logger(__name__, logging.INFO, fmt="<%(message)s>")
    logger.debug("hidden")
    logger.info("shown")
    assert capsys.readouterr().err == "<shown>\n"


@pytest.mark.exhaustive
def test_run_loads_what_an_old_protoc_made(tmp_path):
    old = """
        from google.protobuf import descriptor as _descriptor
        VALUE = _descriptor.EnumValueDescriptor(name="RED", index=0, number=0)
        DESCRIPTOR = _descriptor.FileDescriptor(name="a", package="", serialized_pb=b"\\n\\x01a")
    """
    script(tmp_path, old, "colors_pb2.py")
    source = "import paddle.fluid, colors_pb2; print(colors_pb2.VALUE.name)"
    assert python("-m", "imperative", "run", script(tmp_path, source)).stdout == "RED\n"


@pytest.mark.parametrize(
    ("module", "names", "home"),
    [
        ("layers.more_classes", "BilinearTensorProduct NCE SpectralNorm", fluid.dygraph),
        ("layers.more_parameters", "conv3d deformable_conv nce spectral_norm", fluid.layers),
        ("optimizer.kept", "SGD Adagrad Adam Adamax Momentum RMSProp", fluid.optimizer),
    ],
)
def test_pickles_may_name_files_that_are_gone(module, names, home):
    for name in names.split():
        pickled = f"cimperative.fluid.{module}\n{name}\n.".encode()
        assert pickle.loads(pickled) is getattr(home, name)
