"""The predictor and `imperative convert`, on models that Paddle saved and on our own."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from support.helpers import ROOT, assert_close, normal

import imperative as paddle
from imperative import inference, nn
from imperative.cli import convert
from imperative.cli.main import main
from imperative.fluid import core
from imperative.inference import Config, create_predictor
from imperative.static import InputSpec
from kernels_cpu.runtime import threads

SAVED = ROOT / "tests" / "conformance" / "saved"
PIR = SAVED / "pir"


def recorded(path):
    folder = path.split("/")[0]
    arrays = np.load(SAVED / folder / ("static.npz" if folder == "fluid" else "expected.npz"))
    return arrays["image"], arrays["output"]


def predict(predictor, *arrays):
    for name, array in zip(predictor.get_input_names(), arrays, strict=True):
        predictor.get_input_handle(name).reshape(array.shape)
        predictor.get_input_handle(name).copy_from_cpu(array)
    assert predictor.run() is True
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


def saved(folder, model, *specs):
    paddle.jit.save(model, folder / "model", specs)
    return create_predictor(Config(folder))


def ops_of(predictor, *arrays):
    head, _ = predictor._model.frozen.parts
    return head.replay_for(list(map(paddle.to_tensor, arrays))).program.ops


@pytest.mark.parametrize(
    "paths",
    [
        "pir",
        "pir/model",
        "pir/model.json pir/model.pdiparams",
        "pdmodel/model.pdmodel pdmodel/model.pdiparams",
        "fluid/inference",
        "fluid/inference_two_files/model fluid/inference_two_files/params",
    ],
)
def test_it_gives_paddles_results(paths, monkeypatch):
    monkeypatch.chdir(SAVED)
    predictor, (image, output) = create_predictor(Config(*paths.split())), recorded(paths)
    for _ in range(3):  # op by op, recorded, and replayed
        assert_close(predict(predictor, image), output)


def test_other_ways_to_name_a_model():
    image, output = recorded("pir")
    files = [(PIR / name).read_bytes() for name in ("model.json", "model.pdiparams")]
    (from_memory := Config()).set_model_buffer(files[0], len(files[0]), files[1], len(files[1]))
    for config in Config(str(PIR), "model"), from_memory, Config(from_memory):
        assert_close(predict(create_predictor(config), image), output)


@pytest.mark.exhaustive
def test_it_runs_on_a_gpu(emulator):
    (config := Config(PIR)).enable_use_gpu(100, 0)
    image, output = recorded("pir")
    (result,) = create_predictor(config).run([image[:1]])
    assert "gpu" in str(result.place)
    assert_close(result, output[:1])
    assert "cpu" in str(create_predictor(Config(PIR)).run([image[:1]])[0].place)


def test_handles(fresh_programs):
    predictor, (image, output) = create_predictor(Config(PIR)), recorded("pir")
    x = predictor.get_input_handle(*predictor.get_input_names())
    y = predictor.get_output_handle(*predictor.get_output_names())
    assert (x.shape(), x.type()) == ([-1, 1, 8, 8], inference.DataType.FLOAT32)
    x.share_external_data(shared := paddle.zeros(image.shape))
    shared.set_value(image)
    with paddle.static.program_guard(program := paddle.static.Program()):
        predictor.run()
        first = y.copy_to_cpu()
        x.copy_from_cpu(copied := image[:2].copy())
        copied[:] = 0
        predictor.run()
    assert_close(first, output)
    assert_close(y.copy_to_cpu(), output[:2])
    assert (y.shape(), program.ops) == ([2, 3], [])


@pytest.mark.filterwarnings("ignore:.* amp keeps float32")
def test_the_callers_modes_do_not_reach_the_model():
    image, output = recorded("pir")
    with (
        paddle.fluid.dygraph.guard(),
        paddle.amp.auto_cast(True, ["elementwise_mul"], dtype="bfloat16"),
    ):
        assert_close(predict(create_predictor(Config(PIR)), image), output)


def test_threads_share_a_model():
    pool, (image, output) = inference.PredictorPool(Config(PIR), 3), recorded("pir")

    def work(i):
        return [predict(pool.retrieve(i), image[i : i + 2]) for _ in range(4)]

    with ThreadPoolExecutor(3) as workers:
        for i, results in enumerate(workers.map(work, range(3))):
            assert_close(results, [output[i : i + 2]] * 4)


def test_the_number_of_threads_is_limited(monkeypatch):
    monkeypatch.setattr(threads, "COUNT", 4)
    monkeypatch.setattr(threads, "_threads_allowed", True)
    monkeypatch.setattr(threads._caller, "team_size", 0)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 4)
    monkeypatch.setattr(numba, "set_num_threads", (sizes := []).append)
    for count in 1, 3, 8:
        (config := Config(PIR)).set_cpu_math_library_num_threads(count)
        predictor = create_predictor(config)
        predictor._model = lambda inputs: threads.with_team(lambda team: inputs)
        predictor.run([recorded("pir")[0]])
    assert sizes == [3, 4]


def test_hints_are_accepted_and_the_rest_is_honoured_or_refused():
    config, (image, output) = Config(PIR), recorded("pir")
    config.enable_mkldnn()
    config.set_mkldnn_cache_capacity(10)
    config.switch_ir_optim(False)
    config.pass_builder().delete_pass("fc_fuse_pass")
    config.enable_tensorrt_engine(max_batch_size=4, precision_mode=Config.Precision.Float32)
    assert (config.mkldnn_enabled(), config.ir_optim(), config.use_gpu()) == (True, False, False)
    assert_close(predict(create_predictor(config), image), output)
    config.enable_mkldnn_bfloat16()
    roundings = [x.attributes.get("precision") for x in ops_of(create_predictor(config), image)]
    assert roundings.count("bfloat16") == 2
    for refused in config.enable_mkldnn_int8, config.enable_xpu, config.enable_low_precision_io:
        with pytest.raises(NotImplementedError, match="the predictor has no"):
            refused()
    with pytest.raises(NotImplementedError, match="int8"):
        config.enable_tensorrt_engine(precision_mode=Config.Precision.Int8)
    with pytest.raises(AttributeError, match="Did you mean 'enable_memory_optim'"):
        config.enable_memory_optin()


def test_mistakes_are_named(tmp_path):
    predictor, (image, _) = create_predictor(Config(PIR)), recorded("pir")
    own = saved(tmp_path / "own", nn.ReLU(), InputSpec([2]))
    for mistake, message in [
        (lambda: create_predictor(Config()), "names no model"),
        (predictor.run, "has no data yet"),
        (lambda: predictor.get_input_handle("y"), "has no input 'y'; it has"),
        (lambda: predictor.run([image, image]), "takes a list for .* got 2"),
        (lambda: predictor.run([image.astype("float64")]), "must be float32.* got float64"),
        (lambda: predictor.run([image[0]]), r"got float32\[1, 8, 8\]"),
        (lambda: own.run([normal(3)]), r"must be float32\[2\], got float32\[3\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            mistake()
    with pytest.raises(FileNotFoundError, match="no model at"):
        create_predictor(Config(tmp_path))


def test_paddles_models_take_other_sizes_than_they_declare():
    predictor = create_predictor(Config(SAVED / "fluid/inference"))
    image, output = recorded("fluid")
    wider = np.pad(image, [(0, 0), (0, 0), (0, 0), (0, 1)])  # by a column that the pooling drops
    for x in image, wider, image:
        assert_close(predict(predictor, x), output)


def test_fluids_names():
    image, output = recorded("fluid")
    predictor = core.create_paddle_predictor(core.AnalysisConfig(str(SAVED / "fluid/inference")))
    filled = core.PaddleTensor()
    filled.shape, filled.dtype = image.shape, core.PaddleDType.FLOAT32
    filled.data = core.PaddleBuf(image.ravel().tolist())
    assert_close(predictor.run([core.PaddleTensor(image)])[0].as_ndarray(), output)
    assert_close(predictor.run([filled])[0].data.float_data(), output.ravel())
    predictor.get_input_tensor("image").copy_from_cpu(image[:1])
    predictor.zero_copy_run()
    assert_close(
        predictor.get_output_tensor(*predictor.get_output_names()).copy_to_cpu(), output[:1]
    )


def constant(*shape, seed=1):
    return paddle.to_tensor(normal(*shape, seed=seed))


def normalized(x):
    mean, weight, bias = (constant(4, seed=seed) for seed in range(3))
    return nn.functional.batch_norm(x, mean, constant(4).exp(), weight, bias)


PRODUCTS = {
    "conv": lambda x: nn.functional.conv2d(x, constant(4, 4, 3, 3), padding=1),
    "transposed": lambda x: nn.functional.conv2d_transpose(x, constant(4, 4, 1, 1), constant(4)),
    "grouped": lambda x: nn.functional.conv2d_transpose(x, constant(4, 2, 1, 1), groups=2),
    "matmul": lambda x: x @ constant(4, 4).T,
}
SEQUELS = {  # with the products that can take them over
    "channels": (lambda y: normalized(y + constant(4).reshape([1, 4, 1, 1])), "conv transposed"),
    "columns": (lambda y: (y - constant(4)) / constant(4).exp(), "matmul"),
    "numbers": (lambda y: (3 * y + 1).scale(1.0), "conv transposed matmul"),
    "reversed": (lambda y: 1 - y, ""),
    "read twice": (lambda y: y * 2 + y, ""),
    "more axes": (lambda y: y + constant(1, 1, 1, 1, 1), ""),
}


@pytest.mark.parametrize("sequel", SEQUELS)
@pytest.mark.parametrize("product", PRODUCTS)
def test_folding_keeps_the_results(product, sequel, tmp_path, monkeypatch):
    monkeypatch.setattr("imperative.static.freezing._PASSES", [])  # which would compile kernels
    (after, folding), x = SEQUELS[sequel], normal(2, 4, 4, 4)

    def model(x):
        return after(PRODUCTS[product](x))

    predictor = saved(tmp_path, model, InputSpec([None, 4, 4, 4]))
    assert_close(predict(predictor, x), model(paddle.to_tensor(x)), atol=2e-5)
    assert (len(ops_of(predictor, x)) == 1) == (product in folding)


def test_the_first_shapes_get_programs_of_their_own(tmp_path):
    def model(ids):
        return nn.functional.embedding(ids, constant(5, 2)).sum(-1) + paddle.arange(ids.shape[1])

    predictor = saved(tmp_path, model, InputSpec([1, None], "int64"))
    for length in range(2, 8):
        ids = np.arange(length, dtype="int32")[None] % 5
        assert_close(predict(predictor, ids), model(paddle.to_tensor(ids)))
        kinds = [step.type for step in ops_of(predictor, ids)]
        assert ("arange" in kinds) == (length > 5)


def test_what_comes_before_dynamic_ops_is_a_program_of_its_own(tmp_path):
    def model(x):
        y = x @ constant(3, 3)
        kept = y.masked_select(y > 0)
        total = paddle.static.nn.cond(x.sum() > 0, kept.sum, y.max)
        return y, kept + paddle.arange(kept.shape[0]), total

    predictor = saved(tmp_path, model, InputSpec([None, 3]))
    for seed, rows in enumerate([2, 2, 2, 3, 4, 5, 6, 6, 6]):
        x = normal(rows, 3, seed=seed)
        for got, want in zip(predictor.run([x]), model(paddle.to_tensor(x)), strict=True):
            assert_close(got, want)
    kinds = {step.type for step in ops_of(predictor, x)}
    assert kinds & {"matmul", "cond", "nonzero", "arange"} == {"matmul"}


def test_small_chains_are_one_kernel(tmp_path):
    predictor, x = saved(tmp_path, nn.Hardswish(), InputSpec([40])), 3 * normal(40)
    assert_close(predict(predictor, x), x * np.clip(x + 3, 0, 6) / 6, atol=1e-6)
    assert [step.type for step in ops_of(predictor, x)] == ["fused"]


def test_draws_and_state_are_not_folded(tmp_path):
    class Counter(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", paddle.zeros([1]))

        def forward(self, x):
            self.count.add_(paddle.ones([1]))
            return x + self.count * 10 + paddle.rand([1])

    predictor = saved(tmp_path, Counter(), InputSpec([1]))
    results = np.concatenate([predict(predictor, np.zeros(1, "float32")) for _ in range(4)])
    assert (results // 10).tolist() == [1, 2, 3, 4]
    assert len(set((results % 10).round(4))) == 4


@pytest.mark.parametrize("source", ["pir", "fluid/inference"])
def test_converting(source, tmp_path, capsys):
    image, output = recorded(source)
    for out in "ours/model", "model.onnx":
        assert main(["convert", str(SAVED / source), str(tmp_path / out)]) == 0
    assert capsys.readouterr().out.count("[2, 1, 8, 8]") == 2
    assert_close(paddle.jit.load(tmp_path / "ours/model")(image), output)
    (name,) = create_predictor(Config(SAVED / source)).get_input_names()
    assert_close(
        convert._run_onnx((tmp_path / "model.onnx").read_bytes(), {name: image})[0], output
    )


def test_convert_makes_up_inputs_that_the_model_takes(tmp_path):
    with paddle.static.program_guard(paddle.static.Program()):
        ids = paddle.static.data("ids", [1, None], "int64")
        out = nn.functional.embedding(ids, constant(2, 3)).reshape([-1, 15])
        paddle.static.save_inference_model(tmp_path / "model", ids, out)
    command = ["convert", str(tmp_path), str(tmp_path / "out.onnx")]
    with pytest.raises(SystemExit, match="none of the made-up inputs.*--shape"):
        main(command)
    with pytest.raises(SystemExit, match=r"fits none of the inputs: ids \[1, -1\]"):
        main([*command, "--shape", "ids=2,5"])
    assert main([*command, "--shape", "ids=1,5"]) == 0


def test_convert_spoils_no_file(tmp_path, monkeypatch):
    shutil.copytree(SAVED / "pdmodel", tmp_path, dirs_exist_ok=True)
    (tmp_path / "old.onnx").write_text("earlier")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for out in "", "model", "model.json":
        with pytest.raises(SystemExit, match="is part of the source"):
            main(["convert", str(tmp_path), str(tmp_path / out)])
    right = convert._run_onnx
    monkeypatch.setattr(convert, "_run_onnx", lambda *given: [right(*given)[0] * 1.01])
    with pytest.raises(SystemExit, match="differs from the source's.* by 1.0e-02"):
        main(["convert", str(tmp_path), str(tmp_path / "old.onnx")])
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
