"""The GPU's registry of kernels. Calls through it keep their plans."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace

from kernels_cpu.registry import Function, Registrar
from kernels_cuda.runtime.capture import is_built_in
from kernels_cuda.runtime.plans import planned

kernels = SimpleNamespace()


def implements(name: str) -> Callable[[Function], Function]:
    """`@implements("name")` makes a function the attribute `name` of `kernels`, and returns it."""
    add = Registrar(kernels)(name)

    def register(function: Function) -> Function:
        can_plan = inspect.isroutine(function) and is_built_in(function)
        add(planned(function) if can_plan else function)
        return function

    return register
