"""What packages ask of the framework as they start: versions, devices, downloads and switches."""

import io
import math
import tarfile
import zipfile
from pathlib import Path

import pytest

import imperative as paddle
from imperative import device, jit, nn, utils
from imperative.utils.download import get_path_from_url


def test_other_hardware_is_absent():
    assert not any([paddle.is_compiled_with_xpu(), paddle.is_compiled_with_custom_device("npu")])
    assert device.get_available_device() == device.get_all_custom_device_type() == []
    assert paddle.get_cudnn_version() is None
    assert paddle.to_tensor(1, place=paddle.CUDAPinnedPlace()).place.is_cpu_place()


def test_a_gpu_is_listed_and_described(emulator):
    assert (device.get_available_device(), device.get_all_device_type()) == (["gpu:0"], ["gpu"])
    assert device.cuda.get_device_properties().total_memory > 0
    paddle.to_tensor([0.0] * 1000)
    device.cuda.reset_max_memory_allocated()
    assert device.cuda.max_memory_allocated() == device.cuda.memory_allocated()


def test_the_device_module_names_devices():
    assert (device("cuda", 1), device("gpu:0").index, device("cpu").type) == ("cuda:1", 0, "cpu")
    with pytest.raises(ValueError, match="npu"):
        device("npu")


def test_try_import_says_what_to_install():
    with pytest.raises(ImportError, match="pip install absent`"):
        utils.try_import("absent.inner")
    with pytest.raises(ImportError, match="^get it$"):
        utils.try_import("absent", "get it")


def test_require_version():
    utils.require_version("2.0", "3.3.1")
    for bounds in ["3.10"], ["2", "2.6.2"]:
        with pytest.raises(RuntimeError, match="follows Paddle 3.3.1"):
            utils.require_version(*bounds)
    with pytest.raises(ValueError, match="two"):
        utils.require_version("two")


def test_deprecated():
    assert "since 2.0. Use new instead" in utils.deprecated("new", "2.0")(abs).__doc__
    with pytest.warns(DeprecationWarning, match="abs"):
        assert utils.deprecated(level=1)(abs)(-1) == 1
    with pytest.raises(RuntimeError, match="too slow"):
        utils.deprecated(reason="too slow", level=2)(abs)(-1)


def test_run_check(capsys):
    utils.run_check()
    assert "works on cpu" in capsys.readouterr().out


def test_unique_names_can_start_again_and_go_on():
    with utils.unique_name.guard():
        names = [utils.unique_name.generate("a")]
        outer = utils.unique_name.switch()
        names.append(utils.unique_name.generate("a"))
        utils.unique_name.switch(outer)
        assert [*names, utils.unique_name.generate("a")] == ["a_0", "a_0", "a_1"]


def archive(kind, *names):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") if kind == "zip" else tarfile.open(None, "w", data) as file:
        for name in names:
            file.writestr(name, "") if kind == "zip" else file.addfile(tarfile.TarInfo(name))
    return data.getvalue()


@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize(("names", "top"), [(["in/a", "in/b"], "in"), (["a", "b"], "set")])
def test_an_archive_is_downloaded_once_and_unpacked(server, tmp_path, kind, names, top):
    server.files[f"/set.{kind}"] = archive(kind, *names)
    url = f"http://127.0.0.1:{server.server_port}/set.{kind}"
    for _ in range(2):
        assert Path(get_path_from_url(url, tmp_path)) == tmp_path / top
    assert sorted(path.name for path in (tmp_path / top).iterdir()) == ["a", "b"]
    kept = get_path_from_url(url, tmp_path, check_exist=False, decompress=False)
    assert (Path(kept).name, len(server.asked)) == (f"set.{kind}", 2)


def test_an_archive_writes_nothing_outside_its_folder(server, tmp_path):
    server.files["/set.tar"] = archive("tar", "../../escaped")
    with pytest.raises(tarfile.OutsideDestinationError):
        get_path_from_url(f"http://127.0.0.1:{server.server_port}/set.tar", tmp_path / "own")
    assert not list(tmp_path.rglob("escaped"))


def test_to_static_can_be_switched_off():
    is_eager = jit.to_static(jit.not_to_static(lambda x: x + paddle.in_dynamic_mode()))
    jit.enable_to_static(False)
    try:
        assert is_eager(paddle.zeros([])).item() == 1
    finally:
        jit.enable_to_static(True)
    assert is_eager(paddle.zeros([])).item() == 0
    with pytest.raises(TypeError, match="modules"):
        jit.ignore_module(["math"])


def test_traces_can_be_logged(caplog):
    jit.set_code_level()
    try:
        jit.to_static(paddle.tanh)(paddle.zeros([2]))
    finally:
        jit.set_code_level(0)
    jit.to_static(paddle.exp)(paddle.zeros([2]))
    (message,) = caplog.messages
    assert message.startswith("traced tanh for inputs of [[2]]:\n")


def test_lazy_parameters_hold_nan_until_they_are_filled():
    with paddle.LazyGuard():
        layer = nn.Linear(1, 1, nn.initializer.Constant(3))
    assert math.isnan(layer.weight.item())
    layer.weight.initialize()
    assert (layer.weight.item(), nn.Linear(1, 1).bias.item()) == (3, 0)


def test_a_tensors_device_by_number():
    assert paddle.get_device(paddle.ones([1])) == -1


def test_a_program_lists_a_parameter_that_it_has_not_used(fresh_programs):
    with paddle.static.program_guard(program := paddle.static.Program()):
        weight = paddle.create_parameter([2], "float32")
    assert [x.name for x in program.all_parameters()] == [weight.name]
