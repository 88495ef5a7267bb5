"""The paths of Paddle's source files, which scripts import from: `paddle.nn.layer.rnn`, say."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from imperative.core.errors import not_offered

# A package, and its files in Paddle. Each stands for the package, unless we have such a file.
_FILES = {
    "distributed": "collective communication",
    "distribution": "bernoulli beta binomial categorical cauchy chi2 continuous_bernoulli "
    "dirichlet distribution exponential exponential_family gamma geometric gumbel independent kl "
    "laplace lkj_cholesky lognormal multinomial multivariate_normal normal poisson student_t "
    "transform transformed_distribution uniform",
    "framework": "dtype framework io",
    "io": "dataloader reader",
    "io.dataloader": "batch_sampler collate dataset sampler worker",
    "jit": "api dy2static translated_layer",
    "jit.dy2static": "program_translator",
    "metric": "metrics",
    "nn": "layer",
    "nn.functional": "activation common conv distance extension input loss norm pooling vision",
    "nn.initializer": "assign constant initializer kaiming normal orthogonal uniform xavier",
    "nn.layer": "activation common container conv distance layers loss norm pooling rnn "
    "transformer vision",
    "nn.utils": "spectral_norm_hook transform_parameters weight_norm_hook",
    "optimizer": "adadelta adagrad adam adamax adamw lamb lbfgs momentum optimizer rmsprop sgd",
    "reader": "decorator",
    "tensor": "array attribute creation linalg logic manipulation math ops random search stat "
    "tensor",
    "vision.transforms": "functional transforms",
    "base": "core data_feeder dygraph executor framework layer_helper libpaddle param_attr "
    "wrapped_decorator",
    "base.core": "eager",
    "base.dygraph": "base",
}
# A path, and the modules in which it looks for a name that it lacks.
_SOURCES = {
    f"{package}.{file}": [package.removesuffix(".layer")]
    for package, files in _FILES.items()
    for file in files.split()
}
for _path, _source in {
    "_C_ops": "compat.c_ops",
    "_legacy_C_ops": "compat.legacy_c_ops",
    "base": "compat.base",
    "base.unique_name": "utils.unique_name",
    "common_ops_import": "compat.base",
    "framework": "compat.base",
    "framework.core": "compat.base",
    "hapi.callbacks": "callbacks",
    "hapi.model_summary": "hapi.summary",
    "nn.layer.conv": "compat.private",
    "nn.layer.norm": "compat.private",
    "nn.layer.transformer": "compat.private",
    "tensor": "static.tensor_array",
    "tensor.linalg": "linalg",
    "utils": "compat.private",
    "utils.download": "compat.private",
    "vision.transforms.functional": "compat.private",
    "vision.transforms.transforms": "compat.private",
}.items():
    _SOURCES.setdefault(_path, []).insert(0, _source)


def _module(path: str) -> ModuleType:
    return importlib.import_module(f"imperative.{path}")


def _extend(module: ModuleType) -> None:
    """Let a module find the paths below it, and the names of its sources."""
    path = module.__name__.partition(".")[2]
    is_made_up = "__file__" not in vars(module)
    otherwise = vars(module).get("__getattr__") or not_offered(module.__name__)

    def __getattr__(name: str) -> Any:  # noqa: N807
        if (inner := f"{path}.{name}".lstrip(".")) in _SOURCES:
            return _module(inner)
        is_offered = not name.startswith("__") or (name == "__all__" and is_made_up)
        for source in map(_module, _SOURCES.get(path, ()) if is_offered else ()):
            if hasattr(source, name):
                return getattr(source, name)
        return otherwise(name)

    vars(module)["__getattr__"] = __getattr__
    if any(inner.rpartition(".")[0] == path for inner in _SOURCES):
        vars(module).setdefault("__path__", [])


class _Finder:
    """Makes a module for a path that has no file here."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        package, _dot, path = name.partition(".")
        return ModuleSpec(name, self) if package == "imperative" and path in _SOURCES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        pass

    def exec_module(self, module: ModuleType) -> None:
        _extend(module)


def install() -> None:
    sys.meta_path.append(_Finder())
    for path in {*_SOURCES, *(path.rpartition(".")[0] for path in _SOURCES)}:
        if module := sys.modules.get(f"imperative.{path}".rstrip(".")):
            _extend(module)
