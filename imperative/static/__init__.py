"""Static programs: build the ops once, then run them with an executor.

Within `program_guard`, or after `enable_static`, ops are appended to a `Program` instead of being
run. Declare its inputs with `data`, run the startup program once to initialize the parameters, and
then run the main program for each batch.
"""

from imperative.autograd.api import append_backward, gradients
from imperative.core.errors import not_offered as _not_offered
from imperative.ir.program import Program
from imperative.ir.scope import Scope, global_scope, scope_guard
from imperative.ir.static_builder import (
    Variable,
    default_main_program,
    default_startup_program,
    program_guard,
)
from imperative.nn.parameter import create_parameter
from imperative.static import amp, nn
from imperative.static.executor import CompiledProgram, Executor
from imperative.static.inputs import InputSpec, data
from imperative.static.passes import BuildStrategy, Pass
from imperative.static.places import cpu_places, cuda_places
from imperative.static.saving import (
    load,
    load_inference_model,
    load_program_state,
    save,
    save_inference_model,
    set_program_state,
)

__all__ = [
    "BuildStrategy",
    "CompiledProgram",
    "Executor",
    "InputSpec",
    "Pass",
    "Program",
    "Scope",
    "Variable",
    "amp",
    "append_backward",
    "cpu_places",
    "create_parameter",
    "cuda_places",
    "data",
    "default_main_program",
    "default_startup_program",
    "global_scope",
    "gradients",
    "load",
    "load_inference_model",
    "load_program_state",
    "nn",
    "program_guard",
    "save",
    "save_inference_model",
    "scope_guard",
    "set_program_state",
]
__getattr__ = _not_offered(__name__)
