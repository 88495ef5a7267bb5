"""Write paddle.txt. Run it with a Python that has the real Paddle: python record.py

It lists all of the modules that we have a counterpart of, so a name that we add is checked at once.
A line is `NAME(PARAMETERS)`, where `...` stands for a default that is no plain value, or
`NAME property`, or `NAME attribute`. Methods are under a class's first name, or a base class's.
"""

import ast
import functools
import inspect
from pathlib import Path

import paddle

MODULES = """
    amp autograd callbacks dataset.cifar dataset.mnist dataset.uci_housing device device.cuda
    distributed framework io jit linalg metric nn nn.functional nn.initializer nn.utils onnx
    optimizer optimizer.lr profiler reader regularizer static utils utils.dlpack utils.download
    vision vision.datasets vision.models vision.models.resnet vision.transforms
    vision.transforms.functional vision.ops distribution fft signal static.nn
""".split()  # noqa: SIM905
INTERNAL = "Value", "Variable"  # which many modules import


class Source(str):
    __repr__ = str.__str__


def plain(text):
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return "..."
    return text


@functools.cache
def tensor_stubs():
    stub = ast.parse((Path(paddle.__file__).parent / "tensor" / "tensor.pyi").read_text())
    return {node.name: node for node in ast.walk(stub) if isinstance(node, ast.FunctionDef)}


def from_stub(node):
    """For a method that is written in C++."""
    arguments = ast.parse(ast.unparse(node)).body[0].args
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    for defaults in arguments.defaults, arguments.kw_defaults:
        defaults[:] = [x and ast.parse(plain(ast.unparse(x)), mode="eval").body for x in defaults]
    return f"({ast.unparse(arguments)})"


def signature(member, stub=None):
    """A method's includes `self`, and a class's does not."""
    try:
        parameters = inspect.signature(member).parameters.values()
    except (ValueError, TypeError):
        return stub and from_stub(stub)
    bare = [
        p.replace(
            annotation=p.empty,
            default=p.empty if p.default is p.empty else Source(plain(repr(p.default))),
        )
        for p in parameters
    ]
    return str(inspect.Signature(bare))


def members():
    for path in "", *MODULES:
        module = functools.reduce(getattr, filter(None, path.split(".")), paddle)
        for name in sorted(dir(module)):
            member = getattr(module, name)
            is_paddles = (getattr(member, "__module__", None) or "paddle").startswith("paddle")
            if name[0] != "_" and name not in INTERNAL and callable(member) and is_paddles:
                yield f"{path}.{name}".lstrip("."), member


def class_lines(path, kind, listed):
    bases = [base for base in kind.__mro__[1:] if base in listed]
    for name in sorted(dir(kind)):
        member = inspect.getattr_static(kind, name, None)
        is_inherited = any(inspect.getattr_static(base, name, None) is member for base in bases)
        if name.startswith("_") or is_inherited:
            continue
        stub = tensor_stubs().get(name) if kind is paddle.Tensor else None
        if inspect.isdatadescriptor(member):
            yield f"{path}.{name} property"
        elif callable(member := getattr(kind, name)) and (text := signature(member, stub)):
            yield f"{path}.{name}{text}"


def lines():
    found = dict(members())
    listed = [member for member in found.values() if inspect.isclass(member)]
    first_paths = {id(member): path for path, member in reversed(found.items())}
    for path, member in found.items():
        if text := signature(member):
            yield f"{path}{text}"
        if inspect.isclass(member) and first_paths[id(member)] == path:
            yield from class_lines(path, member, listed)
    weight = paddle.nn.Linear(1, 1).weight
    yield from (f"nn.Parameter.{name} attribute" for name in vars(weight) if name[0] != "_")


if __name__ == "__main__":
    Path(__file__).with_name("paddle.txt").write_text("".join(f"{line}\n" for line in lines()))
