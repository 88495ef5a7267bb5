"""`saved_tensors_hooks`: the user's own way to keep what the backward pass will need."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from imperative.core.modes import call_opaque, changed, modes, note_graph_break, rare_modes
from imperative.core.op import TOKEN
from imperative.core.tensor import Tensor, resolved, spec_of, wrap
from imperative.ops.transfer import on_device


def _call(hook: Callable[[Any], Any], value: Any) -> Any:
    with changed(modes, "packing", None):
        return call_opaque(hook, value)


class Packed:
    """What `pack_hook` made of a tensor, and all that it takes to check the tensor's return."""

    def __init__(self, x: Tensor, hooks: "Packing") -> None:
        self._spec, self._device, self._unpack = spec_of(x), x._data.device, hooks.unpack
        self._storage, self._version = x._storage, x._storage.version
        self.original, self._source = weakref.ref(x), x._source()
        self._value = _call(hooks.pack, x.detach())

    def unpacked(self) -> Tensor:
        """With the original's place in the graph."""
        x = _call(self._unpack, self._value)
        if not isinstance(x, Tensor) or spec_of(x) != self._spec:
            got = spec_of(x) if isinstance(x, Tensor) else type(x).__name__
            raise TypeError(f"unpack_hook must give back a tensor of {self._spec}, got {got}")
        if x._storage is self._storage and x._storage.version != self._version:
            raise RuntimeError(
                f"pack_hook kept the memory of a tensor of {self._spec}, which has since been "
                "changed in place. Let it keep a clone()."
            )
        out = resolved(call_opaque(on_device, x, self._device)).detach()
        source = self._source if (original := self.original()) is None else original._source()
        out._node, out._stop_gradient = source, source is None
        return out


class _PackedSlots(dict[int, Any]):
    """Stands for `Node.saved`, and unpacks an entry whenever it is read."""

    def __init__(self, saved: dict[int, Any], hooks: "Packing") -> None:
        super().__init__(
            {slot: each for slot, each in saved.items() if each[0].dtype == TOKEN.dtype}
        )
        self._packed = {
            slot: Packed(wrap(array, storage), hooks)
            for slot, (array, storage, _) in saved.items()
            if slot not in self
        }

    def get(self, slot: int, default: Any = None) -> Any:
        if slot not in self._packed:
            return super().get(slot, default)
        x = self._packed[slot].unpacked()
        return x._data, x._storage, x._storage.version


class Packing(NamedTuple):
    """The value of `modes.packing`. Called with a node's saved values, it gives their stand-in."""

    pack: Callable[[Tensor], Any]
    unpack: Callable[[Any], Tensor]

    def __call__(self, saved: dict[int, Any]) -> dict[int, Any]:
        return _PackedSlots(saved, self)


@contextlib.contextmanager
def saved_tensors_hooks(
    pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
) -> Iterator[None]:
    """Within it, each tensor that an op or a `PyLayer` saves for its gradient goes to `pack_hook`.

    Only the result is kept, which may be a copy on the CPU, a compressed form or a file's name.
    Whenever the backward pass needs the tensor, it gives that to `unpack_hook`.

    >>> x = paddle.to_tensor([3.0], stop_gradient=False)
    >>> with saved_tensors_hooks(lambda saved: saved.numpy(), paddle.to_tensor):
    ...     y = x * x
    >>> paddle.grad(y, x)[0].tolist()
    [6.0]
    """
    if not (callable(pack_hook) and callable(unpack_hook)):
        raise TypeError(f"both hooks must be callable, got {pack_hook!r} and {unpack_hook!r}")
    if modes.builder is not None and modes.builder.is_static:
        raise RuntimeError("a static program saves no tensors; call disable_static() for hooks")
    note_graph_break("uses saved_tensors_hooks")
    rare_modes.add("packing")
    with changed(modes, "packing", Packing(pack_hook, unpack_hook)):
        yield
