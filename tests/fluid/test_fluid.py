"""Fluid's modes, files and readers. `conformance/` compares its numbers with Paddle 1.8.5's."""

import hashlib
import re
import shutil

import numpy as np
import pytest
from support.datasets import PHOTOS
from support.helpers import ROOT, assert_close, normal, python, script

import imperative as paddle
from imperative import fluid
from imperative.cli.demo import SAMPLE
from imperative.fluid import dygraph, layers
from kernels_cpu.runtime import cache

pytestmark = pytest.mark.usefixtures("fresh_programs")
RUN = "-m", "imperative", "run"
exe = fluid.Executor(fluid.CPUPlace())


@pytest.mark.slow
def test_a_script_of_2019(tmp_path):
    shutil.copytree(SAMPLE, tmp_path / ".cache" / "paddle" / "dataset" / "mnist")
    kernels = cache.folder().parent
    result = python(
        *RUN,
        ROOT / "tests" / "fluid" / "fluid_digits.py",
        cwd=tmp_path,
        HOME=tmp_path,
        IMPERATIVE_CACHE_DIR=kernels,
    )
    accuracies = [float(text) for text in re.findall(r"accuracy (\S+)", result.stdout)]
    assert accuracies[0] == accuracies[1] > 0.75 < accuracies[2] == accuracies[3]
    assert re.findall(r"rate (\S+)", result.stdout) == ["0.002000", "0.000500"]
    assert result.stderr.count("runs on the CPU") == 1


def test_only_a_fluid_script_under_run_gets_the_old_names(tmp_path):
    report = "import builtins, numpy; print('xrange' in vars(builtins), 'float' in vars(numpy))"
    script(tmp_path, "from paddle import fluid", "helper.py")
    assert python("-c", f"import imperative.fluid; {report}").stdout == "False False\n"
    assert python(*RUN, script(tmp_path, f"import paddle; {report}")).stdout == "False False\n"
    assert python(*RUN, script(tmp_path, f"import helper; {report}")).stdout == "True True\n"


def test_under_run_an_array_of_one_element_is_a_number(tmp_path):
    source = """
        import numpy as np, paddle.fluid
        print("%.1f %d" % (np.mean([[1], [2]], 0), np.array([[7]])), float(np.ma.array([2])))
        float(np.ones(2))
    """
    result = python(*RUN, script(tmp_path, source), status=1)
    assert (result.stdout, "TypeError" in result.stderr) == ("1.5 7 2.0\n", True)


def test_a_full_size_spatial_transformer_under_parallel_executor():
    rows, columns = np.mgrid[:224, :224]
    picture = np.broadcast_to(np.sin(rows / 30) * np.cos(columns / 40), (2, 3, 224, 224))
    image, wanted = (layers.create_global_var([2, 3, 224, 224], 0, "float32") for _ in range(2))
    layers.assign(picture.astype("float32"), image)
    layers.assign(np.roll(picture, 9, 3).astype("float32"), wanted)
    hidden = image
    for filters in 8, 16, 16:
        hidden = fluid.nets.simple_img_conv_pool(hidden, filters, 5, 2, 2, act="relu")
    identity = fluid.initializer.NumpyArrayInitializer(np.array([1, 0, 0, 0, 1, 0], "float32"))
    theta = layers.fc(
        layers.fc(hidden, 32, act="relu"), 6, 1, fluid.initializer.Constant(0), identity
    )
    warped = layers.grid_sampler(
        image, layers.affine_grid(layers.reshape(theta, [-1, 2, 3]), image.shape)
    )
    loss = layers.mean(layers.square(warped - wanted))
    fluid.optimizer.SGD(0.001).minimize(loss)
    exe.run(fluid.default_startup_program())
    trainer = fluid.ParallelExecutor(use_cuda=False, loss_name=loss.name)
    losses = [float(trainer.run([loss.name])[0]) for _ in range(10)]
    assert losses[0] == pytest.approx(np.mean((picture - np.roll(picture, 9, 3)) ** 2), 1e-3)
    assert losses[-1] < 0.8 * losses[0]


def test_only_fluid_functions_build_a_program():
    weight = layers.create_parameter(
        [2], "float32", default_initializer=fluid.initializer.Constant(3)
    )
    out = (2 * weight + layers.ones([2], "float32"))[1]
    eager = paddle.ones([2])
    assert (paddle.in_dynamic_mode(), fluid.in_dygraph_mode()) == (True, False)
    assert layers.reduce_sum(eager * 2).tolist() == [4]
    exe.run(fluid.default_startup_program())
    assert (out.shape, exe.run(fetch_list=out)[0].tolist()) == ((1,), [7])
    with dygraph.guard():
        assert (layers.ones([2], "int64") + weight)[0].tolist() == [4]
    assert eager[0].shape == []


def test_two_programs_share_parameters_by_name():
    def critic(x):
        return layers.fc(
            layers.batch_norm(x, param_attr="g", bias_attr="b"), 1, param_attr="w", bias_attr=False
        )

    first, second, optimizer = fluid.Program(), fluid.Program(), fluid.optimizer.Adam(0.1)
    with fluid.program_guard(first):
        real = layers.mean(layers.square(critic(layers.data("x", [2]))))
    with fluid.program_guard(second):
        made = layers.fc(layers.data("x", [2]), 2)
        names = [p.name for p in second.clone().global_block().all_parameters()]
        fake = layers.mean(layers.square(critic(made)))
    optimizer.minimize(real)
    optimizer.minimize(fake, parameter_list=names)
    exe.run(fluid.default_startup_program())

    def moved(program):
        before = {name: np.array(fluid.global_scope().find_var(name)) for name in ("w", names[0])}
        exe.run(program, {"x": normal(4, 2)})
        return [
            name
            for name, old in before.items()
            if (old != fluid.global_scope().find_var(name)).any()
        ]

    assert (moved(first), moved(second)) == (["w"], names[:1])
    with (
        fluid.program_guard(second),
        pytest.raises(ValueError, match=r"called w.*\[2, 1\].*\[2, 5\]"),
    ):
        layers.fc(made, 5, param_attr="w")


def test_sizes_that_a_program_computes():
    x = fluid.data("x", [None, 1, None, None])
    sizes, four = layers.shape(x), layers.fill_constant([1], "int32", 4)
    larger = layers.resize_nearest(x, sizes[2:] * 2 + 1)
    rows = layers.reshape(larger, layers.concat([sizes[0], layers.assign(np.array([-1], "int32"))]))
    filled = layers.fill_constant([four, sizes[3] // 2], "float32", 1)
    results = exe.run(feed={"x": normal(2, 1, 3, 5)}, fetch_list=[rows, filled])
    assert [result.shape for result in results] == [(2, 77), (4, 2)]


def test_only_layers_data_makes_feeds_fit():
    lenient, strict = layers.data("a", [1], dtype="int64"), fluid.data("b", [None, 1], "int64")
    assert exe.run(feed={"a": np.arange(3, dtype="int32")}, fetch_list=[lenient])[0].shape == (3, 1)
    with pytest.raises(ValueError, match=r"'b' must be int64\[-1, 1\]"):
        exe.run(feed={"b": np.arange(3)}, fetch_list=[strict])


def test_the_batches_of_several_places_run_as_one(monkeypatch):
    monkeypatch.setenv("CPU_NUM", "2")
    x = fluid.data("x", [None, 1])
    loader = fluid.io.DataLoader.from_generator([x], capacity=4)
    loader.set_sample_generator(
        lambda: ([i] for i in range(10)), 4 // len(fluid.cpu_places()), places=fluid.cpu_places()
    )
    compiled = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel()
    assert [exe.run(compiled, data, [x])[0].ravel().tolist() for data in loader()] == [
        [0, 1, 2, 3],
        [4, 5, 6, 7],
    ]


def test_a_global_variable_can_be_fed():
    rate = layers.create_global_var([1], 1, "float32", name="rate")
    doubled = rate * 2
    exe.run(fluid.default_startup_program())
    assert exe.run(feed={"rate": 4.0}, fetch_list=[doubled])[0] == 8


def test_memory_optimize_spares_what_it_is_told_to():
    hidden = layers.data("x", [1]) * 2
    out, unfused = layers.relu(hidden), fluid.BuildStrategy(fuse_elementwise=False)
    compiled = fluid.CompiledProgram(fluid.default_main_program(), unfused)
    assert compiled.optimized(out).ops[-1].buffer.name == hidden.name
    fluid.memory_optimize(fluid.default_main_program(), skip_opt_set={hidden.name})
    assert compiled.optimized(out).ops[-1].buffer is None


@pytest.mark.parametrize("for_inference", [False, True])
def test_loading_the_variables_that_a_folder_has(tmp_path, for_inference):
    x = layers.data("x", [2])
    out = layers.fc(x, 2, name="old")
    exe.run(fluid.default_startup_program())
    if for_inference:
        fluid.io.save_inference_model(tmp_path, ["x"], out, exe)
    else:
        fluid.io.save_params(exe, tmp_path)
    want = fluid.load_program_state(tmp_path)["old.w_0"]
    layers.fc(x, 2, name="new")
    exe.run(fluid.default_startup_program())
    with pytest.raises(ValueError, match="new.w_0.*Nothing was loaded"):
        fluid.io.load_params(exe, tmp_path)
    fluid.io.load_vars(exe, tmp_path, predicate=lambda var: (tmp_path / var.name).exists())
    assert np.array(fluid.global_scope().find_var("old.w_0")).tolist() == want.tolist()


@pytest.mark.parametrize("has_list", [True, False])
def test_an_eager_run_resumes(tmp_path, has_list):
    def build():
        layer = dygraph.Linear(2, 2)
        rate = layers.exponential_decay(0.1, 1, 0.5)
        return layer, fluid.optimizer.Adam(
            rate, parameter_list=layer.parameters() if has_list else None
        )

    def step(layer, adam):
        loss = layers.mean(layers.square(layer(dygraph.to_variable(normal(3, 2)))))
        loss.backward(dygraph.BackwardStrategy())
        adam.minimize(loss)
        for parameter in layer.parameters():
            parameter.clear_gradient(False)
        return layer.weight.tolist()

    with dygraph.guard():
        first, second = build(), build()
        step(*first)
        for part in first:
            fluid.save_dygraph(part.state_dict(), tmp_path / "run")
        for part, state in zip(second, fluid.load_dygraph(tmp_path / "run"), strict=True):
            part.set_dict(state)
        assert step(*second) == step(*first)


def test_a_used_part_of_a_graph_passes_no_gradient():
    with dygraph.guard():
        first, second = dygraph.Linear(1, 1, act="tanh"), dygraph.Linear(1, 1)
        hidden = first(dygraph.to_variable(normal(2, 1)))
        hidden.backward()
        before = first.weight.gradient()
        second(hidden).backward()
        assert first.weight.gradient() == before
        assert_close(second.weight.gradient(), hidden.numpy().sum(0, keepdims=True))


def test_a_traced_layer_is_saved_for_inference(tmp_path):
    with dygraph.guard():
        layer = dygraph.Sequential(dygraph.Linear(2, 3), dygraph.Dropout(0.25))
        _, traced = dygraph.TracedLayer.trace(layer, [dygraph.to_variable(normal(1, 2))])
        traced.save_inference_model(tmp_path, feed=[0], fetch=[0])
        want = 0.75 * (normal(4, 2) @ layer[0].weight.numpy())
    program, names, targets = fluid.io.load_inference_model(tmp_path, exe)
    assert_close(exe.run(program, {names[0]: normal(4, 2)}, targets)[0], want)


def test_initializers():
    def values(initializer):
        with dygraph.guard():
            return dygraph.Conv2D(50, 40, 2, param_attr=initializer).weight.numpy()

    init = fluid.initializer
    for initializer, std in (None, 0.1), (init.MSRA(), 0.1), (init.Xavier(False, 4, 4), 0.5):
        assert values(initializer).std() == pytest.approx(std, 0.03)
    assert 1.19 < values(init.TruncatedNormal(1, 0.1)).max() <= 1.2
    assert (values(init.Normal(seed=3)) == values(init.Normal(seed=3))).all()


def test_readers():
    numbers, reader = (lambda: range(4)), paddle.reader
    assert list(paddle.batch(reader.firstn(reader.chain(numbers, numbers), 5), 2)()) == [
        [0, 1],
        [2, 3],
        [0],
    ]
    pairs = reader.compose(numbers, reader.xmap_readers(lambda i: (i, -i), numbers, 2, 2))
    assert list(reader.cache(reader.buffered(pairs, 2))())[3] == (3, 3, -3)
    shuffled = list(reader.shuffle(lambda: range(100), 50)())
    assert shuffled[:50] != sorted(shuffled[:50]) == list(range(50))


def test_data_sets(server, monkeypatch):
    pixels, label = next(paddle.dataset.cifar.test10()())
    assert (pixels.dtype, label) == (np.float32, 5)
    assert_close(pixels, PHOTOS[0].ravel() / 255)
    server.files["/housing.data"] = content = "".join(
        f" {i}  {10 * i}\n" for i in range(5)
    ).encode()
    monkeypatch.setattr(
        paddle.dataset.uci_housing, "URL", f"http://127.0.0.1:{server.server_port}/housing.data"
    )
    monkeypatch.setattr(paddle.dataset.uci_housing, "MD5", hashlib.md5(content).hexdigest())
    assert np.array(list(paddle.dataset.uci_housing.test()())).tolist() == [[[0.5], [40]]]


def test_what_is_out_of_scope_says_so():
    for name, remedy in ("dynamic_lstm", "nn.LSTM"), ("yolo_box", "CustomOp"):
        function = getattr(layers, name)
        with pytest.raises(NotImplementedError, match=f"{name}.*out of scope.*{remedy}"):
            function(1)
    from imperative.fluid.contrib.slim.quantization import QuantizationFreezePass
    from imperative.fluid.incubate.fleet.collective import fleet

    from imperative.fluid import DistributeTranspiler

    class Mine(DistributeTranspiler):
        pass

    for call in Mine, fleet.init, QuantizationFreezePass:
        with pytest.raises(NotImplementedError, match="(servers|quantization) are out of scope"):
            call()
    with pytest.raises(ImportError, match="Nine"):
        from imperative.fluid.layers import Nine  # noqa: F401
    with pytest.raises(NotImplementedError, match="lod_level=1.*Pad"):
        layers.data("words", [1], lod_level=1)
