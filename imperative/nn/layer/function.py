"""The base of the layers that only call a function."""

from collections.abc import Callable
from typing import Any, ClassVar

from imperative.nn.layer.layers import Layer


class FunctionLayer(Layer):
    """Its settings are attributes, and go to `function` by keyword after the layer's inputs."""

    _function: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls, function: Callable[..., Any] | None = None) -> None:
        if function is not None:
            cls._function = staticmethod(function)
            cls.__doc__ = cls.__doc__ or f"See `functional.{function.__name__}`."

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._setting_names = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._setting_names}

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return type(self)._function(*inputs, **self._settings() | kwargs)  # noqa: SLF001

    def extra_repr(self) -> str:
        shown = {k: v for k, v in self._settings().items() if not hasattr(v, "shape")}
        return ", ".join(f"{name}={value}" for name, value in shown.items() if value is not None)
