"""Finding the program and the value that a user means by a variable, a parameter or a name."""

from imperative.core.tensor import Tensor
from imperative.ir.program import Program, Value
from imperative.ir.static_builder import StaticBuilder, Variable

Named = Tensor | str


def find(program: Program, wanted: Named, purpose: str) -> Value:
    """The value that a variable, parameter or name began as in a program."""
    if isinstance(wanted, str):
        if wanted in program.values:
            return program.values[wanted]
        raise ValueError(
            f"cannot {purpose} {wanted!r}: the program has no such variable. Printing the program "
            "lists them; NAME@GRAD exists after append_backward, if NAME has a gradient."
        )
    if not isinstance(wanted, Tensor):
        raise TypeError(f"cannot {purpose} {wanted!r:.80}; give a variable or its name")
    builder = StaticBuilder(program)
    if isinstance(wanted, Variable):
        if program.owns(wanted._binding.value):
            binding = wanted._binding
            return binding.value if binding.parent is None else builder.current(binding)
    elif (value := builder.captured(wanted)) is not None:
        return value
    raise ValueError(f"cannot {purpose} {wanted.name}: it is a variable of another program")


def program_of(variable: Tensor, name: str) -> Program:
    """The one that is being built if it has the variable, as a clone does, or else its own."""
    if not isinstance(variable, Variable):
        raise TypeError(
            f"{name} must be a variable of a static program, got {type(variable).__name__}"
        )
    return variable.block
