"""The objects to pickle, each as a call that tries it out."""

import contextlib
import inspect
import pickle
import struct
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import imperative as paddle
from imperative import fluid, jit, nn, static
from imperative.fluid import dygraph
from imperative.vision import datasets, models, transforms
from released import api, flattened, ops, user
from released.user import normal

ROWS, SEQUENCE, IMAGES = normal(2, 4), normal(2, 2, 4), normal(2, 2, 4, 4)
OTHER, CLASSES = normal(2, 4, seed=2), np.array([1, 3], "int64")
CHANCES = 1 / (1 + np.exp(ROWS))


def _classes(module, base=object):
    members = {name: getattr(module, name) for name in module.__all__}
    return {k: v for k, v in members.items() if inspect.isclass(v) and issubclass(v, base)}


def _by_name(table):
    return {name: value for names, value in table.items() for name in names.split()}


def _tensors():
    for name in "bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64":
        yield f"dtype/{name}", partial(user.equals_public, getattr(paddle, name), name)
    x = paddle.to_tensor(ROWS, stop_gradient=False)
    parameter = paddle.create_parameter([2], "float32", attr=paddle.ParamAttr(name="named"))
    for name, tensor in {
        "leaf": x,
        "result": x * 2,
        "view": x.detach().T[1:],
        "scalar": paddle.to_tensor(2.5),
        "integers": paddle.to_tensor(CLASSES),
        "image": nn.Conv2D(2, 2, 3)(paddle.to_tensor(IMAGES)).detach(),
        "parameter": parameter,
        "wrapped parameter": nn.Parameter(x.detach()),
    }.items():
        yield f"Tensor/{name}", partial(user.use_tensor, tensor)
    yield "Tensor/name", partial(user.attributes, parameter, "name", "trainable")
    yield "shape", partial(user.use_shape, x.shape)
    yield "place", partial(user.equals_public, x.place, "CPUPlace")
    yield "CPUPlace", partial(user.equals_public, paddle.CPUPlace(), "CPUPlace")
    yield "CUDAPlace", partial(user.equals_public, paddle.CUDAPlace(1), "CUDAPlace", 1)
    yield "iinfo", partial(user.attributes, paddle.iinfo(paddle.int8), "min", "max", "bits")
    yield "Spec", partial(user.attributes, paddle.autograd.Spec((2, 3), x.dtype), "shape", "ndim")
    spec = static.InputSpec([None, 4], "int64", "x")
    yield "InputSpec", partial(user.attributes, spec, "shape", "dtype", "name", "stop_gradient")
    yield "LoDTensor", partial(np.array, fluid.LoDTensor(ROWS))
    yield "ReduceOp", partial(user.attributes, paddle.distributed.ReduceOp.MAX, "name", "value")
    yield "ParallelEnv", partial(user.attributes, paddle.distributed.ParallelEnv(), "rank")
    yield "no_grad", partial(user.use_context, paddle.no_grad())
    yield "GradScaler", partial(user.use_scaler, paddle.amp.GradScaler(enable=False))
    yield "TraceMismatch", partial(str, paddle.TraceMismatch("they differ", fix="this"))
    yield "random state", partial(user.use_random_state, paddle.get_rng_state())


def _layers():
    encoder, decoder = nn.TransformerEncoderLayer(4, 2, 4), nn.TransformerDecoderLayer(4, 2, 4)
    # A class that is not here takes no arguments, and ROWS.
    table = _by_name({
        "FC": ([3], ROWS),
        "Linear": ([4, 3], ROWS),
        "GRU LSTM SimpleRNN": ([4, 2], SEQUENCE),
        "GRUCell LSTMCell SimpleRNNCell": ([4, 2], ROWS),
        "RNN": ([nn.GRUCell(4, 2)], SEQUENCE),
        "BiRNN": ([nn.GRUCell(4, 2), nn.GRUCell(4, 2)], SEQUENCE),
        "AdaptiveAvgPool1D AdaptiveMaxPool1D AvgPool1D MaxPool1D": ([2], SEQUENCE),
        "BatchNorm1D InstanceNorm1D": ([2], SEQUENCE),
        "AdaptiveAvgPool2D AdaptiveMaxPool2D AvgPool2D MaxPool2D Unfold": ([2], IMAGES),
        "BatchNorm BatchNorm2D SyncBatchNorm InstanceNorm2D PReLU": ([2], IMAGES),
        "BatchNorm3D InstanceNorm3D": ([2], normal(2, 2, 2, 2, 2)),
        "BCELoss BCEWithLogitsLoss KLDivLoss": ([], CHANCES, CHANCES[::-1].copy()),
        "CosineSimilarity L1Loss MSELoss SmoothL1Loss": ([], ROWS, OTHER),
        "CrossEntropyLoss NLLLoss": ([], ROWS, CLASSES),
        "MarginRankingLoss": ([], ROWS, OTHER, np.sign(ROWS)),
        "Conv1D Conv1DTranspose": ([2, 2, 3], SEQUENCE),
        "Conv2D Conv2DTranspose": ([2, 2, 3], IMAGES),
        "Dropout2D Flatten": ([], IMAGES),
        "Embedding": ([4, 3], CLASSES),
        "GroupNorm": ([1, 2], IMAGES),
        "LayerNorm": ([4], ROWS),
        "MaxUnPool2D": ([2], normal(1, 2, 1, 1), CLASSES.reshape(1, 2, 1, 1)),
        "MultiHeadAttention": ([4, 2], SEQUENCE),
        "Pad1D": ([[1, 0]], SEQUENCE),
        "Pad2D ZeroPad2D": ([[1, 0, 0, 1]], IMAGES),
        "PixelShuffle": ([2], normal(1, 4, 2, 2)),
        "Sequential": ([nn.Linear(4, 3), nn.ReLU()], ROWS),
        "Transformer": ([4, 2, 1, 1, 4], SEQUENCE, SEQUENCE),
        "TransformerEncoderLayer": ([4, 2, 4], SEQUENCE),
        "TransformerDecoderLayer": ([4, 2, 4], SEQUENCE, SEQUENCE),
        "TransformerEncoder": ([encoder, 1], SEQUENCE),
        "TransformerDecoder": ([decoder, 1], SEQUENCE, SEQUENCE),
        "Upsample UpsamplingBilinear2D UpsamplingNearest2D": ([[5, 5]], IMAGES),
    })  # fmt: skip
    containers = {
        "LayerList": [nn.Linear(4, 3), nn.Tanh()],
        "LayerDict": {"fc": nn.Linear(4, 3)},
        "ParameterList": [paddle.create_parameter([4], "float32")],
    }
    for name, kind in _classes(nn, nn.Layer).items():
        if name in containers:
            yield f"nn/{name}", partial(user.use_members, kind(containers[name]), ROWS)
        elif name in ("Layer", "RNNCellBase"):
            yield f"nn/{name}", partial(user.method, kind("base"), "full_name")
        else:
            arguments, *inputs = table.get(name, ([], ROWS))
            yield f"nn/{name}", partial(user.use_layer, kind(*arguments), *inputs)
    yield "nn/built FC", partial(user.use_layer, _called(nn.FC(3), ROWS), ROWS)
    attention = nn.MultiHeadAttention(4, 2)
    for kind in attention.Cache, attention.StaticCache:
        x = paddle.to_tensor(SEQUENCE)
        cache = attention.gen_cache(x, x, kind) if kind is attention.StaticCache else None
        cache = cache or attention(x, cache=attention.gen_cache(x))[1]
        yield f"nn/{kind.__name__}", partial(attention, x, cache=cache)

    hooked = nn.Linear(4, 3)
    hooked.handles = [
        hooked.register_forward_pre_hook(user.double_input),
        hooked.register_forward_post_hook(user.shift_output),
    ]
    yield "hooks", partial(user.use_hooks, hooked, ROWS)
    yield "weight_norm", partial(user.use_weight_norm, nn.utils.weight_norm(nn.Linear(4, 3)), ROWS)
    yield "spectral_norm", partial(user.use_layer, nn.utils.spectral_norm(nn.Linear(4, 3)), ROWS)
    yield "own layer", partial(user.use_layer, _called(user.Net(), IMAGES), IMAGES)
    yield "DataParallel", partial(user.use_layer, paddle.DataParallel(user.Net()), IMAGES)
    parallel = _called(paddle.DataParallel(user.Net()), IMAGES)
    yield "DataParallel/used", partial(user.use_layer, parallel, IMAGES)
    yield "PyLayer", partial(user.Cube.apply, paddle.to_tensor(ROWS))
    for name, block, x in [
        ("BasicBlock", models.resnet.BasicBlock(2, 2), IMAGES),
        ("BottleneckBlock", models.resnet.BottleneckBlock(8, 2), normal(2, 8, 4, 4)),
    ]:
        yield name, partial(user.use_layer, block, x)
    yield "LeNet", partial(models.LeNet(0), paddle.to_tensor(normal(1, 1, 12, 12)))


def _called(layer, x):
    layer(paddle.to_tensor(x)).sum().backward()
    return layer


def _fluid_layers():
    table = _by_name({
        "FC": ([3], ROWS),
        "Linear": ([4, 3, None, None, "relu"], ROWS),
        "BatchNorm InstanceNorm Pool2D": ([2], IMAGES),
        "Conv2D Conv2DTranspose": ([2, 2, 3], IMAGES),
        "Dropout": ([], ROWS),
        "Embedding": ([[4, 3]], CLASSES),
        "GroupNorm": ([2, 1], IMAGES),
        "LayerNorm": ([4], ROWS),
        "PRelu": (["all"], IMAGES),
    })  # fmt: skip
    with dygraph.guard():
        layers = {name: getattr(dygraph, name)(*row[0]) for name, row in table.items()}
        own = user.FluidNet()
    for name, layer in layers.items():
        yield f"fluid/{name}", partial(user.use_fluid_layer, layer, table[name][1])
    yield "fluid/own layer", partial(user.use_fluid_layer, own, ROWS)


def _optimizers():
    for name, kind in _classes(paddle.optimizer).items():
        if name != "Optimizer":
            layer, rate = nn.Linear(4, 3), paddle.optimizer.lr.StepDecay(0.1, 2)
            clip = nn.ClipGradByGlobalNorm(1.0)
            optimizer = kind(rate, parameters=layer.parameters(), weight_decay=0.1, grad_clip=clip)
            user.train_step(layer, optimizer)
            yield f"optimizer/{name}", partial(user.use_optimizer, layer, optimizer)
    layer = nn.Linear(4, 3)
    groups = [{"params": [layer.weight], "learning_rate": 0.5}, {"params": [layer.bias]}]
    optimizer = paddle.optimizer.Adam(0.1, parameters=groups, amsgrad=True)
    yield "optimizer/groups", partial(user.use_optimizer, layer, optimizer)
    for name in "SGD", "Momentum", "Adagrad", "Adam", "RMSProp":
        with dygraph.guard():
            layer = user.FluidNet()
            arguments = [0.1, 0.9] if name == "Momentum" else [0.1]
            optimizer = getattr(fluid.optimizer, name)(
                *arguments, parameter_list=layer.parameters()
            )
            user.train_step(layer, optimizer)
        yield f"fluid/{name}", partial(user.use_fluid_optimizer, layer, optimizer)

    table = _by_name({
        "CosineAnnealingDecay PolynomialDecay StepDecay": [0.1, 4],
        "ExponentialDecay InverseTimeDecay NaturalExpDecay": [0.1, 0.5],
        "LambdaDecay": [0.1, user.halving],
        "LinearWarmup": [paddle.optimizer.lr.StepDecay(0.1, 1), 3, 0.0, 0.1],
        "MultiStepDecay": [0.1, [2, 4]],
        "NoamDecay": [4, 3],
        "PiecewiseDecay": [[2, 4], [0.3, 0.2, 0.1]],
        "ReduceOnPlateau": [0.1, "min", 0.5, 1],
    })  # fmt: skip
    for name, kind in _classes(paddle.optimizer.lr).items():
        if name != "LRScheduler":
            schedule, metric = kind(*table[name]), [1.0] if name == "ReduceOnPlateau" else []
            schedule.step(*metric)
            yield f"lr/{name}", partial(user.use_schedule, schedule, *metric)


def _settings():
    for prefix, module in ("nn", nn.initializer), ("fluid", fluid.initializer):
        for name, kind in _classes(module).items():
            arguments = [normal(4, 3)] if name in ("Assign", "NumpyArrayInitializer") else []
            if name != "Initializer":
                made = kind(0.5) if name.startswith("Constant") else kind(*arguments)
                yield f"{prefix}/initializer/{name}", partial(user.use_initializer, made)
    for prefix, module in ("nn", nn), ("fluid", fluid.clip):
        for name, kind in _classes(module).items():
            if "Clip" in name:
                yield f"{prefix}/{name}", partial(user.use_settings, grad_clip=kind(0.1))
    for prefix, top in ("nn", paddle), ("fluid", fluid):
        for name, kind in _classes(top.regularizer).items():
            yield f"{prefix}/{name}", partial(user.use_settings, weight_decay=kind(0.5))
        attr = top.ParamAttr("w", nn.initializer.Normal(), 0.5, top.regularizer.L2Decay(0.5))
        yield f"{prefix}/ParamAttr", partial(user.use_settings, attr)
        yield (
            f"{prefix}/BuildStrategy",
            partial(
                user.use_strategy,
                (static if top is paddle else fluid).BuildStrategy(enable_addto=True),
            ),
        )
    yield "ExecutionStrategy", partial(user.attributes, fluid.ExecutionStrategy(2), "num_threads")
    strategy = dygraph.BackwardStrategy(True)
    yield "BackwardStrategy", partial(user.attributes, strategy, "sort_sum_gradient")


def _training():
    hits = np.float32([[1], [0], [1]])
    for name, batch in _by_name({"Accuracy": [hits], "Precision Recall": [hits, hits]}).items():
        metric = getattr(paddle.metric, name)()
        metric.update(np.ones_like(hits), *batch[1:])
        metric.update(np.zeros_like(hits), *batch[1:])
        yield f"metric/{name}", partial(user.use_metric, metric, *batch)
    for kind in fluid.average.WeightedAverage, fluid.metrics.Accuracy:
        (average := kind()).add(1.0, 3)
        yield f"fluid/{kind.__name__}", partial(user.use_average, average)
    arguments = {"ModelCheckpoint": [1, "checkpoints"], "TensorBoard": ["log"], "VisualDL": ["log"]}
    arguments["EarlyStopping"] = ["loss", "auto", 1, 0, 0, None, False]
    for name, kind in _classes(paddle.callbacks).items():
        yield f"callbacks/{name}", partial(user.use_callback, kind(*arguments.get(name, [])))
    model, stopping = (
        user.prepared_model(),
        paddle.callbacks.EarlyStopping(*arguments["EarlyStopping"]),
    )
    yield (
        "Model/unprepared",
        partial(user.method, paddle.Model(user.Net()), "predict_batch", [IMAGES]),
    )
    yield "Model/prepared", partial(user.use_model, model)
    user.use_model(model, callbacks=[stopping])
    yield "Model/fitted", partial(user.use_model, model)
    yield "callbacks/used", partial(user.use_callback, stopping)
    model = paddle.Model(paddle.DataParallel(nn.Linear(4, 3)))
    model.prepare(paddle.optimizer.SGD(0.1, model.parameters()), nn.CrossEntropyLoss())
    user.use_model(model)
    yield "Model/of DataParallel", partial(user.use_model, model)


def _data():
    data, pairs = paddle.io, user.Pairs()
    table = _by_name({
        "BrightnessTransform ContrastTransform HueTransform SaturationTransform": [0.4],
        "CenterCrop Pad RandomCrop RandomResizedCrop Resize": [3],
        "ColorJitter": [0.4, 0.4, 0.4, 0.4],
        "Compose": [[transforms.Resize(3), transforms.ToTensor()]],
        "Normalize": [100.0, 50.0, "HWC"],
        "RandomHorizontalFlip RandomVerticalFlip": [1.0],
        "RandomRotation": [90],
    })  # fmt: skip
    picture = np.random.RandomState(0).randint(256, size=(4, 5, 3)).astype("uint8")
    for name, kind in _classes(transforms).items():
        if name != "BaseTransform":
            yield f"transforms/{name}", partial(kind(*table.get(name, [])), picture)
    for dataset in (
        data.TensorDataset([paddle.to_tensor(ROWS), paddle.to_tensor(CLASSES)]),
        data.ConcatDataset([pairs, pairs]),
        data.Subset(pairs, [3, 0]),
        *_image_sets(),
    ):
        yield f"io/{type(dataset).__name__}", partial(user.use_items, dataset)
    user.write_pictures()
    for kind in datasets.DatasetFolder, datasets.ImageFolder:
        yield f"io/{kind.__name__}", partial(user.use_folder, kind("pictures", np.load, (".npy",)))
    for items in (
        data.SequenceSampler(pairs),
        data.RandomSampler(pairs),
        data.WeightedRandomSampler([1, 2, 3], 4),
        data.BatchSampler(pairs, shuffle=True, batch_size=3),
        data.DistributedBatchSampler(pairs, 1, num_replicas=2, rank=1, shuffle=True),
        data.DataLoader(pairs, batch_size=3, shuffle=True),
    ):
        yield f"io/{type(items).__name__}", partial(list, items)
    yield "io/stream", partial(user.use_stream, data.DataLoader(user.Stream(), batch_size=2))


def _image_sets():
    pixels = (np.arange(2 * 3072) % 7).astype("uint8").reshape(2, -1)
    Path("images").write_bytes(struct.pack(">4i", 2051, 2, 28, 28) + pixels[:, :784].tobytes())
    Path("labels").write_bytes(struct.pack(">2i", 2049, 2) + bytes([3, 7]))
    for kind in datasets.MNIST, datasets.FashionMNIST:
        yield kind("images", "labels", transform=transforms.ToTensor(), download=False)
    Path("test_batch").write_bytes(pickle.dumps({b"data": pixels, b"labels": [3, 7]}, protocol=3))
    with tarfile.open("cifar.tar.gz", "w:gz") as archive:
        archive.add("test_batch", "cifar-10-batches-py/test_batch")
    yield datasets.Cifar10("cifar.tar.gz", "test", transforms.ToTensor(), download=False)


def _traced():
    spec = [static.InputSpec([None, 2, 4, 4], name="x")]
    strategy = static.BuildStrategy(enable_addto=True)
    for name, options in {
        "plain": {},
        "spec": {"input_spec": spec},
        "strategy": {"input_spec": spec, "build_strategy": strategy, "full_graph": True},
    }.items():
        layer = _called(jit.to_static(user.Net(), **options), IMAGES)
        yield f"to_static/{name}", partial(user.use_traced, layer, IMAGES)
    yield "to_static/method", partial(user.use_traced, _called(user.Decorated(), ROWS), ROWS)
    yield "to_static/function", partial(jit.to_static(user.double), paddle.to_tensor(ROWS))
    jit.save(user.Net(), "net", [static.InputSpec([None, 2, None, 4])])
    yield "jit.load", partial(user.use_traced, jit.load("net"), IMAGES)
    loaded = _called(jit.load("net").train(), IMAGES)
    yield "jit.load/used", partial(user.use_traced, loaded, IMAGES)


def _programs():
    """Only those with fixed shapes pickle, and only once their startup program has run."""
    with user.new_program() as (main, startup):
        loss = user.Net()(static.data("x", IMAGES.shape)).square().mean()
        paddle.optimizer.Adam(paddle.optimizer.lr.StepDecay(0.1, 2)).minimize(loss)
    static.Executor().run(startup)
    compiled, call = static.CompiledProgram(main), ({"x": IMAGES}, [loss.name])
    user.use_program(compiled, *call)
    yield "Program", partial(user.use_program, main, *call)
    yield "Program/for test", partial(user.use_program, main.clone(for_test=True), *call)
    yield "CompiledProgram", partial(user.use_program, compiled, *call)
    yield "Scope", partial(user.use_scope, static.global_scope(), main.all_parameters()[0].name)

    with user.new_program() as (main, startup):
        loss = fluid.layers.mean(fluid.layers.fc(fluid.data("x", ROWS.shape), 3, act="tanh"))
        fluid.optimizer.Momentum(0.1, 0.9).minimize(loss)
    fluid.Executor().run(startup)
    compiled, call = fluid.CompiledProgram(main), ({"x": ROWS}, [loss.name])
    yield "fluid/Program", partial(user.use_program, main, *call)
    yield "fluid/CompiledProgram", partial(user.use_program, compiled, *call)

    trace = _called(jit.to_static(user.Net()), IMAGES).forward.main_program
    fetch = [trace.ops[-1].outputs[0].name]
    yield "Program/trace", partial(user.use_program, trace, {"input_0": IMAGES}, fetch)
    with dygraph.guard():
        _, traced = dygraph.TracedLayer.trace(user.FluidNet(), [x := paddle.to_tensor(ROWS)])
    yield "TracedLayer", partial(traced, [x])


def _operations():
    """A pickled program names the class of each of its ops."""
    by_class = {}
    for operation in ops.operations():
        with contextlib.suppress(ValueError):  # it has an open size
            pickle.dumps(operation)
            by_class.setdefault(operation.op, operation)
    yield "Program/ops", partial(user.use_operations, [*by_class.values()])


GROUPS = [_tensors, _layers, _fluid_layers, _optimizers, _settings, _training, _data]
GROUPS += [_traced, _programs, _operations]


def run(pickled):
    """Load a pickled call and make it, in an empty folder."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), user.fresh_state():
        return pickle.loads(pickled)()


def objects():
    """Each call's pickle, and what it gives after loading."""
    pickles = {}
    for group in GROUPS:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), user.fresh_state():
            for name, call in group():
                assert name not in pickles, name
                pickles[name] = pickle.dumps(call, protocol=4)
    return {name: (pickled, flattened(run(pickled))) for name, pickled in pickles.items()}


def references(lines):
    """The pickle of each public function, class and method that has one."""
    pickles = {}
    for path, kind, *_ in map(str.split, lines):
        if kind in ("def", "class", "operator", "is") and callable(member := api.resolve(path)):
            # Functions that a factory made have no name to be found by.
            with contextlib.suppress(pickle.PicklingError, AttributeError):
                pickles[path] = pickle.dumps(member, protocol=4)
    return pickles
