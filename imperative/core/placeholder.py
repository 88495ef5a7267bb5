"""What a tensor holds in place of an array while a static program is built."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from imperative.core import devices

if TYPE_CHECKING:
    from imperative.core.builder import Builder
    from imperative.core.op import Spec
    from imperative.core.program import Program


class Placeholder:
    """With a builder it is one program's variable. Without, it is state: a parameter, say, whose
    values the startup program will put into a scope, and which any program may use."""

    def __init__(
        self, spec: Spec, builder: Builder | None = None, startup: Program | None = None
    ) -> None:
        self.shape, self.dtype, self.ndim = spec.shape, spec.dtype, spec.ndim
        self.builder, self.startup = builder, startup

    @property
    def device(self) -> devices.Device:
        """Only a guess, since it is up to the executor."""
        return devices.current()


def has_no_values(tensor: Any) -> bool:
    return type(tensor._data) is Placeholder
