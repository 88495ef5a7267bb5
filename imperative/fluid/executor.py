"""Running programs, and the scopes that hold their parameters.

A process uses one device, so a data-parallel run is one over the ranks of an MPI job.
"""

import copy
import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from imperative import static
from imperative.comm import world
from imperative.core.modes import eagerly
from imperative.core.place import CPUPlace, CUDAPlace, PlaceLike
from imperative.core.symbolic_sizes import declared_shape
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves
from imperative.fluid.core import FetchedTensor
from imperative.fluid.dialect import convertible
from imperative.fluid.namespaces import missing
from imperative.fluid.reader import converted, next_feeds
from imperative.fluid.refitting import refitted
from imperative.ir.lookup import Named, find
from imperative.ir.program import Operation, Program, Value
from imperative.ir.scope import Scope, global_scope, scope_guard
from imperative.ir.static_builder import Variable, default_main_program
from imperative.static.executor import Fetches
from imperative.static.inputs import fits

__all__ = [
    "BuildStrategy",
    "CompiledProgram",
    "ExecutionStrategy",
    "Executor",
    "ParallelExecutor",
    "Scope",
    "as_numpy",
    "global_scope",
    "memory_optimize",
    "scope_guard",
]
__getattr__ = missing(__name__)

_RATES = "learning_rate", "learning_rate_warmup"  # of schedules, which scripts read from the scope


class BuildStrategy(static.BuildStrategy):
    """How a `CompiledProgram` is optimized, as in `static.BuildStrategy`.

    It also accepts Paddle's settings for how devices communicate, such as `reduce_strategy`, which
    have no effect.
    """

    _HINTS = (
        "reduce_strategy",
        "num_trainers",
        "trainer_id",
        "trainers_endpoints",
        "nccl_comm_num",
        "remove_unnecessary_lock",
        "enable_sequential_execution",
        "enable_auto_fusion",
        "cache_runtime_context",
        "debug_graphviz_path",
        "enable_backward_optimizer_op_deps",
        "use_hierarchical_allreduce",
        "hierarchical_allreduce_inter_nranks",
        "mkldnn_enabled_op_types",
    )


@dataclasses.dataclass
class ExecutionStrategy:
    """The settings of Paddle's op scheduler. Scripts may set them, and they have no effect."""

    num_threads: int = 0
    num_iteration_per_drop_scope: int = 100
    use_experimental_executor: bool = False
    allow_op_delay: bool = False
    use_cuda: bool = True
    use_thread_barrier: bool = False


class CompiledProgram(static.CompiledProgram):
    """A program for `Executor.run`, with a `BuildStrategy` that chooses how it is optimized.

    It is `static.CompiledProgram`, whose `with_data_parallel` trains on all the ranks of a job.
    """

    def __init__(
        self, program_or_graph: Program, build_strategy: static.BuildStrategy | None = None
    ) -> None:
        super().__init__(program_or_graph, build_strategy)


def _joined(feed: Any) -> dict[Any, Any]:
    """A list has a feed for each place."""
    if not (feed and isinstance(feed, list | tuple)):
        return dict(feed or {})
    return {name: np.concatenate([each[name] for each in feed]) for name in feed[0]}


def _conforming(given: Any, value: Value) -> Any:
    """`layers.data` did not check its feeds, so labels come as [N], and images as rows."""
    array, shape = np.asarray(given), declared_shape(value.spec.shape)
    array, dtype = np.atleast_1d(array) if shape else array, value.spec.dtype
    if np.can_cast(array.dtype, dtype, "same_kind"):
        array = converted(array, dtype, value.name)
    elif array.dtype.kind in "iuf":
        with np.errstate(invalid="ignore"):
            array = exact if np.array_equal(exact := array.astype(dtype), array) else array
    has_rows = array.ndim and shape[:1] == (-1,) and array.size == len(array) * math.prod(shape[1:])
    is_other_rank = array.ndim != len(shape)
    return (
        array.reshape(shape)
        if has_rows and is_other_rank and not fits(shape, array.shape)
        else array
    )


def _as_result(result: Tensor, is_array: bool) -> Any:
    if is_array:
        return convertible(np.atleast_1d(eagerly(result.numpy)))
    result.__class__ = FetchedTensor
    return result


def _as_fetched_from(program: Program, wanted: Named) -> Named:
    """Another program's variable stands for its name, if that means the same in any program."""
    if not isinstance(wanted, Variable) or program.owns(wanted._binding.value):
        return wanted
    is_shared = ".tmp_" in wanted.name or program.values.get(wanted.name) in program.inputs
    return wanted.name if is_shared else wanted


def _computes(program: Program, name: str) -> bool:
    """A pruned program still has the names of the ops that it lost."""
    value = program.values.get(name)
    return value is not None and any(value in step.outputs for step in program.ops)


def _split(fetch_list: Any) -> tuple[list[Named], list[Operation]]:
    """The variables, and the update ops of any results of `minimize`."""
    fetches, updates = list[Named](), list[Operation]()
    for item in fetch_list if isinstance(fetch_list, list | tuple) else [fetch_list]:
        found = [] if item is None else list(leaves(item))
        ops = [x for x in found if isinstance(x, Operation)]
        fetches, updates = fetches + ([] if ops else found), updates + ops
    return fetches, updates


class Executor(static.Executor):
    """Runs programs on the device `place`, such as `CPUPlace()` or `CUDAPlace(0)`.

    Run the startup program once to initialize the parameters, and then the main program for each
    batch. In a job of several ranks, `CUDAPlace(0)` means each rank's own GPU.

    >>> from imperative import fluid
    >>> main, startup = fluid.Program(), fluid.Program()
    >>> with fluid.program_guard(main, startup):
    ...     count = fluid.layers.increment(fluid.layers.create_global_var([1], 10, "float32"))
    >>> executor = fluid.Executor(fluid.CPUPlace())
    >>> with fluid.scope_guard(fluid.Scope()):
    ...     _ = executor.run(startup)
    ...     [executor.run(main, fetch_list=[count])[0].item() for _ in range(3)]
    [11.0, 12.0, 13.0]
    """

    def __init__(self, place: PlaceLike = None) -> None:
        # Scripts name the first GPU where they mean any, and each rank needs one of its own.
        super().__init__("gpu" if place == CUDAPlace(0) and world.local_rank() else place)

    def run(
        self,
        program: Program | static.CompiledProgram | None = None,
        feed: Mapping[Any, Any] | list[Any] | None = None,
        fetch_list: Fetches = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        return_merged: bool = True,
        use_prune: bool = False,
    ) -> list[Any]:
        """Run a program once, by default the main one, and return a list of the fetched values.

        Unlike `static.Executor.run`, it gives a scalar the shape `[1]`. `feed_var_name`,
        `fetch_var_name` and `use_program_cache` have no effect.

        Args:
            feed: A dict from the inputs' names to arrays, or a list of such dicts, whose batches
                are joined. Inputs that it lacks come from a loader that has been started.
            fetch_list: The variables to return, or their names.
            scope: Where the parameters are kept, by default `global_scope()`.
            return_numpy: If False, the results are tensors instead of NumPy arrays.
            return_merged: If False, each result is wrapped in a list of one, for the one device.
            use_prune: Lets `fetch_list` hold what `minimize` returned, to run only those updates.

        >>> from imperative import fluid
        >>> program = fluid.Program()
        >>> with fluid.program_guard(program):
        ...     total = fluid.layers.reduce_sum(fluid.data("x", [None]))
        >>> feed = {"x": np.array([1, 2, 3], "float32")}
        >>> fluid.Executor(fluid.CPUPlace()).run(program, feed, fetch_list=[total])
        [array([6.], dtype=float32)]
        """
        if not isinstance(program, static.CompiledProgram):
            program = CompiledProgram(default_main_program() if program is None else program)
        plain, feeds, (fetches, updates) = program._program, _joined(feed), _split(fetch_list)
        if updates and not use_prune:
            raise ValueError("fetch_list holds an optimizer's ops, which needs use_prune=True")
        feeds |= _joined(next_feeds([value for value in plain.inputs if value.name not in feeds]))
        fetches = [_as_fetched_from(plain, x) for x in fetches]
        if (twin := refitted(plain, feeds, updates)) is not plain:
            program, fetches = copy.copy(program), [getattr(x, "name", x) for x in fetches]
            program._program = plain = twin
        inputs = {value.name: value for value in plain.inputs}
        state = plain.state_dict() if feeds.keys() - inputs.keys() else {}
        for name in state.keys() & feeds.keys():  # a learning rate, say
            (scope or global_scope())._resolve(state[name]).set_value(
                np.reshape(feeds.pop(name), state[name].shape)
            )
        for name in inputs.keys() & feeds.keys():
            is_checked = getattr(inputs[name].dialect, "checks_feeds", True)
            is_checked &= isinstance(feeds[name], np.ndarray)
            feeds[name] = feeds[name] if is_checked else _conforming(feeds[name], inputs[name])
        rates = [name for name in _RATES if _computes(plain, name)]
        results = super().run(program, feeds, [*fetches, *rates], scope=scope, return_numpy=False)
        (scope or global_scope())._tensors.update(zip(rates, results[len(fetches) :], strict=True))
        results = [_as_result(x, return_numpy) for x in results[: len(fetches)]]
        return results if return_merged else [[x] for x in results]


class ParallelExecutor:
    """An executor that is bound to one program, which it runs on all the ranks of a job.

    It is short for an `Executor` and `CompiledProgram(main_program).with_data_parallel(loss_name)`.
    Each process uses one device: a GPU if `use_cuda`, and otherwise the CPU. `share_vars_from` is
    another such executor whose parameters it is to use, as for testing.
    """

    device_count = 1

    def __init__(
        self,
        use_cuda: bool,
        loss_name: str | None = None,
        main_program: Program | None = None,
        share_vars_from: Any = None,
        exec_strategy: ExecutionStrategy | None = None,
        build_strategy: static.BuildStrategy | None = None,
        num_trainers: int = 1,
        trainer_id: int = 0,
        scope: Scope | None = None,
    ) -> None:
        world.expect_size(num_trainers, f"num_trainers is {num_trainers}", unset=1)
        program = CompiledProgram(main_program or default_main_program(), build_strategy)
        self._program = program.with_data_parallel(loss_name)
        self._executor = Executor(CUDAPlace(0) if use_cuda else CPUPlace())
        self._scope: Scope = scope or getattr(share_vars_from, "_scope", None) or global_scope()

    def run(
        self,
        fetch_list: Fetches,
        feed: Any = None,
        feed_dict: Any = None,
        return_numpy: bool = True,
    ) -> list[Any]:
        """Run the program once, as `Executor.run` does. `feed_dict` is an older name for `feed`."""
        feed = feed_dict if feed is None else feed
        return self._executor.run(
            self._program, feed, fetch_list, scope=self._scope, return_numpy=return_numpy
        )

    def drop_local_exe_scopes(self) -> None:
        """Do nothing. In Paddle this freed temporaries, which a run here does not keep."""


def _fetch_var(name: str, scope: Scope | None = None, return_numpy: bool = True) -> Any:
    """The values of some state, or else an object with which to `set` them."""
    if (slot := (scope or global_scope()).find_var(name)) is None:
        raise ValueError(f"{name} is not in the scope, which holds only parameters and other state")
    return as_numpy(slot) if return_numpy else slot


def as_numpy(tensor: Any) -> Any:
    """A fetched tensor as a NumPy array, or a list of them as a list of arrays."""
    return list(map(as_numpy, tensor)) if isinstance(tensor, list) else np.array(tensor)


def memory_optimize(
    input_program: Program,
    skip_opt_set: Iterable[Named] | None = None,
    print_log: bool = False,
    level: int = 0,
    skip_grads: bool = True,
) -> None:
    """Keep the buffers of the variables in `skip_opt_set` from being reused.

    All other buffers are reused whether or not this is called, so the last three arguments have no
    effect.
    """
    input_program.spared |= {find(input_program, item, "skip") for item in skip_opt_set or ()}
