"""`Layer`'s hooks, which run before and after its `forward`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from imperative.core.grad_node import RemovableHandle
from imperative.core.tensor import Tensor


class DerivedWeight:
    """A forward pre-hook that also stands for the attribute `name`, which is made at each read."""

    name: str

    def weight(self, layer: Any) -> Tensor:
        raise NotImplementedError


def deriving(layer: ForwardHooks, name: str) -> DerivedWeight | None:
    """The hook that makes the attribute `name`, if any does."""
    for hook in vars(layer).get("_forward_pre_hooks", {}).values():
        if isinstance(hook, DerivedWeight) and hook.name == name:
            return hook
    return None


def has_hooks(layer: ForwardHooks) -> bool:
    return bool(layer._forward_pre_hooks or layer._forward_post_hooks)  # noqa: SLF001


class _WithKeywords(functools.partial[Any]):
    """A hook that also gets the call's keyword arguments."""


def _add_hook(
    hooks: dict[object, Any], hook: Callable[..., Any], prepend: bool, with_kwargs: bool
) -> RemovableHandle:
    earlier = list(hooks)
    handle = RemovableHandle(hooks, _WithKeywords(hook) if with_kwargs else hook)
    for key in earlier if prepend else ():
        hooks[key] = hooks.pop(key)
    return handle


class ForwardHooks:
    """A base of `Layer`, whose `__call__` goes through `_call` if there are any hooks."""

    _forward_pre_hooks: dict[object, Callable[..., Any]]
    _forward_post_hooks: dict[object, Callable[..., Any]]

    def _call(self: Any, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for hook in list(self._forward_pre_hooks.values()):
            if type(hook) is _WithKeywords:
                inputs, kwargs = hook(self, inputs, kwargs) or (inputs, kwargs)
            elif (changed := hook(self, inputs)) is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        output = self.forward(*inputs, **kwargs)
        for hook in list(self._forward_post_hooks.values()):
            is_plain = type(hook) is not _WithKeywords
            changed = hook(self, inputs, output) if is_plain else hook(self, inputs, kwargs, output)
            output = output if changed is None else changed
        return output

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(layer, inputs)` before each `forward`. The result's `remove()` undoes this.

        Args:
            hook: It gets the positional arguments as a tuple. If it returns something other than
                None, that replaces them.
            prepend: Run it before the hooks that are there already.
            with_kwargs: Call `hook(layer, inputs, kwargs)`, which returns None or a new pair of
                `inputs` and `kwargs`.

        >>> relu = nn.ReLU()
        >>> handle = relu.register_forward_pre_hook(lambda layer, inputs: -inputs[0])
        >>> relu(to_tensor([1.0, -2.0])).tolist()
        [0.0, 2.0]
        """
        return _add_hook(self._forward_pre_hooks, hook, prepend, with_kwargs)

    def register_forward_post_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(layer, inputs, output)` after each `forward`, such as to record activations.

        The result's `remove()` takes the hook out again.

        Args:
            hook: If it returns something other than None, that replaces the output.
            prepend: Run it before the hooks that are there already.
            with_kwargs: Call `hook(layer, inputs, kwargs, output)`.

        >>> linear, shapes = nn.Linear(4, 2), []
        >>> handle = linear.register_forward_post_hook(lambda _, x, out: shapes.append(out.shape))
        >>> out = linear(paddle.ones([3, 4]))
        >>> shapes, handle.remove()
        ([[3, 2]], True)
        """
        return _add_hook(self._forward_post_hooks, hook, prepend, with_kwargs)
