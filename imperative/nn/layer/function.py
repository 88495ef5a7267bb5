"""The base of the layers that only call a function."""

import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar

from imperative.nn.layer.layers import Layer


class FunctionLayer(Layer):
    """Its settings are attributes, and go to `function` by keyword after the layer's inputs."""

    _function: ClassVar[Callable[..., Any]]
    _most_inputs: ClassVar[float] = math.inf  # the next would be taken for the function's `name`

    def __init_subclass__(cls, function: Callable[..., Any] | None = None) -> None:
        if function is not None:
            cls._function = staticmethod(function)
            names = list(inspect.signature(function).parameters)
            cls._most_inputs = names.index("name") if "name" in names else math.inf

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._setting_names = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._setting_names}

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if len(inputs) > self._most_inputs and not isinstance(inputs[-1], str | None):
            raise TypeError(f"{type(self).__name__} got {len(inputs)} inputs, which is too many")
        return type(self)._function(*inputs, **self._settings() | kwargs)  # noqa: SLF001

    def extra_repr(self) -> str:
        shown = {k: v for k, v in self._settings().items() if not hasattr(v, "shape")}
        return ", ".join(f"{name}={value}" for name, value in shown.items() if value is not None)


class RandomLayer(FunctionLayer):
    """Its function also takes `training`, which follows `train` and `eval`."""

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return super().forward(*inputs, training=self.training, **kwargs)
