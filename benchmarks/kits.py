"""The same building blocks from each framework. A kit imports its framework when it is made."""

import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple


class Volumes(NamedTuple):
    """The 3-D layers."""

    conv: type
    conv_transpose: type
    norm: type
    max_pool: type


def _within(context, model):
    def predict(inputs):
        with context():
            return model(inputs)

    return model if context is nullcontext else predict


class Imperative:
    def __init__(self, bf16=False):
        import imperative as paddle

        self.autocast = partial(paddle.amp.auto_cast, dtype="bfloat16") if bf16 else nullcontext
        self.paddle, self.nn, self.Module = paddle, paddle.nn, paddle.nn.Layer
        self.relu, self.max_pool, self.norm = self.nn.ReLU, self.nn.MaxPool2D, self.nn.BatchNorm2D
        self.conv_transpose, self.functional = self.nn.Conv2DTranspose, self.nn.functional
        self.grad, self.synchronize = paddle.grad, paddle.device.synchronize
        self.concat, self.activate_relu = paddle.concat, self.functional.relu
        self.compiled = partial(paddle.jit.to_static, full_graph=True)
        nn, self.Conv2D = self.nn, self.nn.Conv2D
        self.attention = self.functional.scaled_dot_product_attention
        self.volumes = Volumes(nn.Conv3D, nn.Conv3DTranspose, nn.BatchNorm3D, nn.MaxPool3D)

    def tensor(self, array, needs_grad=False):
        """An image that needs a gradient comes from a layer, and so is channels-last."""
        if needs_grad and array.ndim == 4:
            x = self.paddle.to_tensor(array.transpose(0, 2, 3, 1)).transpose([0, 3, 1, 2]).clone()
        else:
            x = self.paddle.to_tensor(array)
        x.stop_gradient = not needs_grad
        return x

    def placed(self, model):
        return model

    def conv(self, channels, filters, size, stride=1, groups=1, bias=False):
        return self.nn.Conv2D(channels, filters, size, stride, size // 2, groups=groups, bias=bias)

    def global_pool(self):
        return self.nn.AdaptiveAvgPool2D(1)

    def lstm(self, features, width, layers, both_ways):
        return self.nn.LSTM(features, width, layers, "bidirect" if both_ways else "forward")

    def trainer(self, model, uses_adamw=False, is_compiled=False):
        rules, parameters = self.paddle.optimizer, model.parameters()
        rule = partial(rules.AdamW, 1e-4) if uses_adamw else partial(rules.Momentum, 1e-3)
        optimizer = rule(parameters=parameters)

        def step(inputs, labels):
            with self.autocast():
                loss = self.functional.cross_entropy(model(inputs), labels, axis=1)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        return self.compiled(step) if is_compiled else step

    def predictor(self, model, is_compiled=False):
        predict = self.paddle.no_grad(_within(self.autocast, model.eval()))
        return self.compiled(predict) if is_compiled else predict


class Torch:
    def __init__(self, channels_last, device="cpu", rank=4, bf16=False):
        """`rank` is that of the tensors which take the memory format."""
        import torch

        self.autocast = partial(torch.autocast, device, torch.bfloat16) if bf16 else nullcontext
        self.torch, self.nn, self.Module = torch, torch.nn, torch.nn.Module
        self.max_pool, self.norm = torch.nn.MaxPool2d, torch.nn.BatchNorm2d
        self.conv_transpose, self.functional = torch.nn.ConvTranspose2d, torch.nn.functional
        nn, self.Conv2D = self.nn, self.nn.Conv2d
        self.volumes = Volumes(nn.Conv3d, nn.ConvTranspose3d, nn.BatchNorm3d, nn.MaxPool3d)
        last = torch.channels_last_3d if rank == 5 else torch.channels_last
        self.rank, self.layout = rank, last if channels_last else torch.contiguous_format
        self.device, self.grad, self.concat = device, torch.autograd.grad, torch.cat
        self.synchronize, self.activate_relu = getattr(torch, device).synchronize, torch.relu_
        # On a GPU, that mode replays CUDA graphs, as ours does.
        self.compiled = partial(torch.compile, mode=None if device == "cpu" else "reduce-overhead")

    def tensor(self, array, needs_grad=False):
        x = self.torch.from_numpy(array).to(self.device)
        x = x.to(memory_format=self.layout) if x.ndim == self.rank else x
        return x.requires_grad_(needs_grad)

    def placed(self, model):
        return model.to(self.device, memory_format=self.layout)

    def relu(self):
        return self.nn.ReLU(inplace=True)

    def conv(self, channels, filters, size, stride=1, groups=1, bias=False):
        return self.nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=bias)

    def global_pool(self):
        return self.nn.AdaptiveAvgPool2d(1)

    def lstm(self, features, width, layers, both_ways):
        return self.nn.LSTM(features, width, layers, batch_first=True, bidirectional=both_ways)

    def attention(self, *inputs, **options):
        """On [batch, length, heads, features], as Paddle's."""
        inputs = [x.transpose(1, 2) for x in inputs]
        return self.functional.scaled_dot_product_attention(*inputs, **options).transpose(1, 2)

    def trainer(self, model, uses_adamw=False, is_compiled=False):
        model, rules = self.placed(model), self.torch.optim
        if uses_adamw:
            optimizer = rules.AdamW(model.parameters(), 1e-4, fused=True)
        else:
            optimizer = rules.SGD(model.parameters(), 1e-3, 0.9, fused=True)
        model = self.compiled(model) if is_compiled else model

        def step(inputs, labels):
            with self.autocast():
                loss = self.functional.cross_entropy(model(inputs), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        return step

    def predictor(self, model, is_compiled=False):
        model = self.placed(model).eval()
        predict = _within(self.autocast, self.compiled(model) if is_compiled else model)
        return self.torch.inference_mode()(predict)


def onnx_predictor(model, input_shape, threads):
    """One of our models in onnxruntime, with all of its graph optimizations."""
    import onnxruntime

    import imperative as paddle

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    with tempfile.TemporaryDirectory() as folder:
        spec = paddle.static.InputSpec(input_shape, name="x")
        paddle.onnx.export(model.eval(), f"{folder}/model", [spec])
        session = onnxruntime.InferenceSession(Path(folder, "model.onnx"), options)
    return lambda array: session.run(None, {"x": array})
