"""A call that Paddle takes means the same to us, or is an error. No argument is dropped."""

import dis
import enum
import inspect
import pkgutil

import pytest
from support.signatures import SIGNATURES, parsed

# For each reason, the parameters that may differ from Paddle's.
DIFFERENT = {
    "It means channels first, as Paddle's default does": [
        "nn.BatchNorm3D(data_format)",
        "nn.Conv1D(data_format)",
        "nn.Conv3D(data_format)",
        "nn.Conv3DTranspose(data_format)",
        *[
            f"nn.{kind}Pad{rank}D(data_format)"
            for kind in ("", "Zero", "Constant", "Reflection", "Replication", "Circular")
            for rank in (1, 2, 3)
        ],
        "nn.InstanceNorm1D(data_format)",
        "nn.InstanceNorm3D(data_format)",
    ],
    "None is the default dtype, which is float32 unless it was set": [
        "nn.BatchNorm(dtype)",
        "nn.Layer(dtype)",
        "nn.RNNCellBase(dtype)",
    ],
    "The two defaults mean the same": [
        "metric.Precision(name)",
        "metric.Recall(name)",
        "Tensor.var(unbiased)",
    ],
    "There is one backend": ["jit.to_static(backend)"],
    "Opsets before 13 are not offered": ["onnx.export(opset_version)"],
    "It is an alias of ours": ["Tensor.softmax(dim)"],
    "A string in that place is an error": [
        *[f"Tensor.{name}(name)" for name in ("swapaxes", "transpose_")],
    ],
    "A string in that place is taken as the name": [
        "nn.functional.silu(name)",
        "nn.SyncBatchNorm(name)",
        *[f"Tensor.bitwise_{kind}_(name)" for kind in ("and", "or", "xor", "invert")],
    ],
}

# For each reason, the parameters that are never read. `name` never is.
UNREAD = {
    "As in Paddle, one state of autocast serves all devices, and no cast is cached": [
        "autocast(device_type, cache_enabled)",
        "get_autocast_cpu_dtype(device_type)",
        "is_autocast_enabled(device_type)",
    ],
    "It bears only on speed or memory": [
        "as_tensor(pin_memory)",
        "nn.dynamic_decode(is_test)",
        "static.nn.while_loop(is_test)",
        "static.nn.batch_norm(in_place)",
        "static.nn.conv2d(use_cudnn)",
        "static.nn.conv2d_transpose(use_cudnn)",
        "Tensor.isin(assume_unique)",
        "utils.download.get_path_from_url(method)",
        "DataParallel(find_unused_parameters)",
        "io.DataLoader(use_buffer_reader, reader_buffer_size)",
        "jit.to_static(backend)",
        "nn.BatchNorm(in_place)",
        "nn.ClipGradByGlobalNorm(auto_skip_clip)",
        "nn.functional.scaled_dot_product_attention(backend)",
        *(f"nn.functional.sdp_kernel(enable_{x})" for x in ("math", "flash", "mem_efficient")),
        "optimizer.Adam(use_multi_tensor)",
        "optimizer.Momentum(use_multi_tensor)",
        "reader.buffered(size)",
        "reader.multiprocess_reader(use_pipe, queue_size)",
        "reader.xmap_readers(process_num, buffer_size)",
        "static.Executor.run(use_program_cache)",
    ],
    "The stricter choice always holds: ordered, stable, checked or finished on return": [
        "distributed.all_gather(sync_op)",
        "distributed.all_reduce(sync_op)",
        "distributed.broadcast(sync_op)",
        "nn.functional.softmax_with_cross_entropy(numeric_stable_mode)",
        "nn.Layer.to(blocking)",
        "onnx.export(enable_onnx_checker)",
        "reader.xmap_readers(order)",
        "Tensor.argsort(stable)",
        "Tensor.copy_(blocking)",
        "Tensor.cuda(blocking)",
        "Tensor.sort(stable)",
        "Tensor.to(blocking)",
        "Tensor.topk(sorted)",
        "Tensor.unique(sorted)",
    ],
    "It changes no result in Paddle either": [
        "metric.Accuracy.compute(args)",
        "metric.Accuracy.update(args)",
        "nn.functional.instance_norm(running_mean, running_var, momentum)",
        "nn.Identity(args, kwargs)",
        "nn.initializer.Bilinear.forward(block)",
        "nn.BeamSearchDecoder.finalize(sequence_lengths)",
        "nn.BeamSearchDecoder.step(time)",
        "Tensor.bitwise_left_shift(is_arithmetic)",
        "Tensor.bitwise_left_shift_(is_arithmetic)",
        "nn.InstanceNorm1D(momentum)",
        "nn.InstanceNorm2D(momentum)",
        "nn.InstanceNorm3D(momentum)",
        "static.nn.cond(return_names)",
        "static.save_inference_model(executor)",
    ],
    "It is for ModelAverage or Model in static mode, which are not offered": [
        "static.nn.batch_norm(do_model_average_for_mean_and_var)",
        "Model(labels)",
        "nn.BatchNorm(do_model_average_for_mean_and_var)",
    ],
    "What Paddle leaves undefined is 0": ["Tensor.resize_(fill_zero)"],
    "An op decides whether its result has a gradient": [
        "framework.LayerHelper.create_variable_for_type_inference(stop_gradient)"
    ],
    "A program prints in one way": ["framework.Program.to_string(throw_on_error, with_details)"],
    "All devices share one generator": ["get_cuda_rng_state(device)", "set_cuda_rng_state(device)"],
    "We write our own format, and tell a file's by its content": [
        "load(safetensors)",
        "static.save(protocol)",
    ],
    "The profiler's tables cover all devices, and have no rate of samples": [
        "profiler.Profiler(targets)",
        "profiler.Profiler.step(num_samples)",
    ],
    "The launcher ends the ranks": ["distributed.spawn(daemon)"],
}


def offered():
    for path in SIGNATURES:
        try:
            member = pkgutil.resolve_name(f"imperative:{path}")
        except AttributeError:
            continue
        if callable(member) and (getattr(member, "__module__", None) or "").startswith(
            "imperative"
        ):
            yield path, member


OFFERED = dict(offered())
FIRST_PATHS = {member: path for path, member in reversed(OFFERED.items())}


def positional(signature):
    return [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]


def has_plain_default(parameter):
    return parameter.default is not ... and parameter.default is not parameter.empty


def differences(own, paddles):
    """By Paddle's names. A parameter that we lack or require is none, since the call raises."""
    found = {}
    for mine, theirs in zip(positional(own), positional(paddles), strict=False):
        is_moved = mine in paddles.parameters or theirs in own.parameters
        is_operand = paddles.parameters[theirs].default is inspect.Parameter.empty
        if mine != theirs and (is_moved or not is_operand or mine == "name"):
            found[theirs] = f"{mine} is in its place"
    for name in own.parameters.keys() & paddles.parameters.keys():
        pair = own.parameters[name], paddles.parameters[name]
        mine, theirs = (list(p.default) if type(p.default) is tuple else p.default for p in pair)
        if all(map(has_plain_default, pair)) and mine != theirs:
            found.setdefault(name, f"defaults to {mine!r}, not {theirs!r}")
    return found


def unread(member):
    function = inspect.unwrap(member.__init__ if inspect.isclass(member) else member)
    if not inspect.isfunction(function) or isinstance(member, enum.EnumType):
        return []
    code = function.__code__
    if {"NotImplementedError", "_lacks", "locals"} & set(code.co_names):
        return []
    read = {*code.co_cellvars, "self", "cls", "name"}
    for step in dis.get_instructions(code):
        if "LOAD_FAST" in step.opname:
            read.update([step.argval] if isinstance(step.argval, str) else step.argval)
    return [name for name in inspect.signature(function).parameters if name not in read]


def listed(table):
    entries = [entry[:-1].split("(") for entries in table.values() for entry in entries]
    return {f"{path}({name})" for path, names in entries for name in names.split(", ")}


def test_order_and_defaults_are_paddles():
    found = {
        f"{FIRST_PATHS[member]}({name})": what
        for path, member in OFFERED.items()
        if not path.startswith("framework.Parameter.")  # Paddle's class for static mode
        for name, what in differences(inspect.signature(member), parsed(SIGNATURES[path])).items()
    }
    accepted = listed(DIFFERENT)
    assert {key: what for key, what in found.items() if key not in accepted} == {}
    assert accepted - found.keys() == set(), "these no longer differ"


def test_every_argument_is_read():
    first_paths = {member: path for member, path in FIRST_PATHS.items() if ".on_" not in path}
    found = {f"{path}({name})" for member, path in first_paths.items() for name in unread(member)}
    assert found == listed(UNREAD)


def test_each_kind_of_name_is_compared():
    kinds = "abs", "Tensor.abs", "nn.Linear", "nn.Layer.train", "vision.transforms.resize"
    assert OFFERED.keys() >= set(kinds)


@pytest.mark.parametrize(
    ("own", "wrong"),
    [
        ("(input, axis=(0,), keep=False, name=None, *, more=0)", []),
        ("(x, axis, keep=False)", []),
        ("(x, axis=[0], name=None)", ["keep"]),
        ("(x, keep=False, axis=[0])", ["axis", "keep"]),
        ("(x, dim=[0])", ["axis"]),
        ("(x, axis=[0], *, keep=True)", ["keep"]),
    ],
)
def test_a_difference_is_found(own, wrong):
    paddles = parsed("(x, axis=[0], keep=False, name=None)")
    assert list(differences(parsed(own), paddles)) == wrong


def test_an_unread_argument_is_found():
    def function(x, inner, dropped, name=None, **swallowed):
        return x, lambda: inner

    assert unread(function) == ["dropped", "swallowed"]
