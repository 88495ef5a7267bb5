"""What a script needs to write a layer of its own."""

from collections.abc import Mapping
from typing import Any

from imperative.core.dtypes import DTypeLike
from imperative.core.rebinding import rebind
from imperative.core.tensor import Tensor
from imperative.fluid.layers.base import Layer, Owner
from imperative.fluid.layers.elementwise import activated, elementwise_add
from imperative.fluid.layers.variables import create_tensor, defined_as
from imperative.fluid.mode import in_fluid_mode
from imperative.ir.program import Program
from imperative.ir.static_builder import default_main_program, default_startup_program
from imperative.nn.initializer import Initializer
from imperative.nn.parameter import AttrLike
from imperative.static import layer_helper


class LayerHelper(layer_helper.LayerHelper):
    """Keeps a function's arguments, makes its parameters and results, and appends ops by name.

    It knows the op types of Paddle's inference models. For a new one, see `autograd.CustomOp`.
    """

    def __init__(self, layer_type: str, act: str | None = None, **others: Any) -> None:
        super().__init__(layer_type, act=act, **others)

    @property
    def main_program(self) -> Program:
        """The default main program, to which ops are added."""
        return default_main_program()

    @property
    def startup_program(self) -> Program:
        """The default startup program, which initializes new parameters."""
        return default_startup_program()

    def create_parameter(
        self,
        attr: AttrLike,
        shape: list[int],
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
    ) -> Any:
        """Make a parameter that is named after the layer, or return None if `attr` is False."""
        owner = Layer(Owner(self.name))
        return owner.create_parameter(shape, attr, dtype, is_bias, default_initializer)

    def create_variable_for_type_inference(
        self, dtype: DTypeLike | None, stop_gradient: bool = False
    ) -> Tensor:
        """An empty variable for an output of `append_op`, which gives it a shape and values."""
        return create_tensor(dtype or "float32")

    def create_variable(self, **settings: Any) -> Tensor:
        """A variable of the main program. `settings` are the arguments of `Program.create_var`."""
        return self.main_program.create_var(**settings)  # type: ignore[attr-defined, no-any-return]

    @in_fluid_mode
    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
        stop_gradient: bool = False,
    ) -> None:
        """Add the Paddle op called `type`, whose slots `inputs` and `outputs` map to variables."""
        super().append_op(type, inputs, outputs, attrs, stop_gradient)

    def _store(self, out: Tensor, result: Tensor) -> None:
        if out.shape == [0] and not out.persistable and out.dtype != result.dtype:
            rebind(out, result)
        else:
            defined_as(out, result)

    def append_bias_op(
        self, input_var: Tensor, dim_start: int = 1, dim_end: int | None = None
    ) -> Tensor:
        """Add a new bias over these axes, unless `bias_attr` is False."""
        shape = list(input_var.shape[dim_start:dim_end])
        bias = self.create_parameter(self.bias_attr, shape, input_var.dtype, is_bias=True)
        return input_var if bias is None else elementwise_add(input_var, bias, dim_start)

    def append_activation(self, input_var: Tensor) -> Tensor:
        """Apply the activation that the helper was given as `act`, if any."""
        return activated(input_var, self.kwargs.get("act"))
