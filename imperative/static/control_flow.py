"""Branches and loops that a program can hold. Eagerly they are Python's `if` and `while`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

from imperative.autograd.control_ops import branch, expect_one_element, iterations, steering
from imperative.core.dispatch import builder_for
from imperative.core.modes import building
from imperative.core.op import Spec
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.core.trees import leaves
from imperative.ir.plan import BrokenAssumptionError
from imperative.ir.static_builder import StaticBuilder
from imperative.ir.tracer import Tracer
from imperative.ops.creation import on_device_of, to_tensor
from imperative.ops.joining import stack
from imperative.static.closures import closures_unchanged
from imperative.static.staging import Staged, as_flag, staged_cond, staged_while

Branch = Callable[[], Any]

_LONGEST_CHAIN = 12


def _expect_callable(function: Any, name: str) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function, such as `lambda: x + 1`, got {function!r:.80}")


def _either_way(
    name: str,
    builder: Any,
    stager: Callable[..., Staged],
    operand: Any,
    functions: Sequence[Any],
    in_python: Branch,
) -> Any:
    """What cannot be an op is an error in a program, and a graph break in a trace."""
    if not isinstance(builder, StaticBuilder | Tracer):
        return in_python()

    def stage() -> Staged:
        with closures_unchanged(functions if builder.is_in_trace else ()):
            return stager(builder, operand, *functions)

    if isinstance(builder, StaticBuilder):
        with building(builder):
            return stage().appended(builder, in_python)
    breaks, staged = len(builder.graph_breaks), None
    try:
        staged = stage()
        if len(builder.graph_breaks) == breaks:
            return staged.appended(builder, in_python)
    except Exception as error:  # if the fault is the code's own, Python meets it again
        if staged is not None and not isinstance(error, BrokenAssumptionError):
            raise
        if len(builder.graph_breaks) == breaks:
            builder.graph_break(f"calls {name} with code that cannot be traced ({error})")
    return in_python()


def cond(
    pred: Tensor | bool,
    true_fn: Branch | None = None,
    false_fn: Branch | None = None,
    name: str | None = None,
    return_names: Sequence[str] | None = None,
) -> Any:
    """`true_fn()` if the one element of `pred` is true, and otherwise `false_fn()`.

    A program or trace holds both branches, and runs the one that is chosen. They may use any tensor
    from outside. Their results, which may be nested, must agree in dtype and rank.

    >>> x = paddle.to_tensor([3.0, 4.0])
    >>> cond(x.norm() > 1, lambda: x / 2, lambda: x).tolist()
    [1.5, 2.0]
    """
    functions = [(lambda: None) if each is None else each for each in (true_fn, false_fn)]
    for function, label in zip(functions, ("true_fn", "false_fn"), strict=True):
        _expect_callable(function, f"cond: {label}")
    if not isinstance(pred, Tensor):
        return functions[0]() if pred else functions[1]()
    in_python = functools.partial(branch, pred, *functions)
    return _either_way("cond", builder_for(pred), staged_cond, pred, functions, in_python)


def while_loop(
    cond: Callable[..., Tensor],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> list[Any]:
    """`while cond(*loop_vars): loop_vars = body(*loop_vars)`, and then the variables in a list.

    Each may be a tensor or a nest of them. In a program or trace, a tensor keeps its dtype and
    rank from one iteration to the next, and its sizes may change. `is_test` is only a hint.

    >>> i, x = paddle.to_tensor(0), paddle.to_tensor(1.0)
    >>> i, x = while_loop(lambda i, x: x < 100, lambda i, x: (i + 1, x * 3), [i, x])
    >>> i.item(), x.item()
    (5, 243.0)
    """
    _expect_callable(cond, "while_loop: cond")
    _expect_callable(body, "while_loop: body")
    if not isinstance(loop_vars, list | tuple):
        raise TypeError(f"while_loop: loop_vars must be a list, got {type(loop_vars).__name__}")
    if not loop_vars:
        raise ValueError("while_loop: loop_vars is empty; give the values that the loop changes")

    def step(*values: Any) -> list[Any]:
        result = body(*values)
        listed = list(result) if isinstance(result, list | tuple) else [result]
        if len(listed) != len(values):
            raise ValueError(
                f"while_loop: the body must return {len(values)} loop variables, got {len(listed)}"
            )
        return listed

    def in_python() -> list[Any]:
        values = list(loop_vars)
        for _ in iterations():
            if not cond(*values):
                break
            values = step(*values)
        return values

    builder = builder_for(*[x for x in leaves(loop_vars) if isinstance(x, Tensor)])
    return list(
        _either_way("while_loop", builder, staged_while, loop_vars, (cond, step), in_python)
    )


def _at(position: Tensor, functions: Sequence[Branch], first: int = 0) -> Any:
    """Many are halved, so that blocks do not nest deeply. A few form a chain, in which a Python
    number takes the dtype of the results after it."""
    if len(functions) == 1:
        return functions[0]()
    count = len(functions) // 2 if len(functions) > _LONGEST_CHAIN else 1
    return cond(
        position < first + count,
        functools.partial(_at, position, functions[:count], first),
        functools.partial(_at, position, functions[count:], first + count),
    )


def _first_true(flags: Tensor, functions: Sequence[Branch], default: Branch) -> Any:
    return _at((flags.astype("int64").cumsum(0) == 0).sum(), [*functions, default])


def _is_plain(*tensors: Any) -> bool:
    """Whether Python can choose, with no program to build and no branch forced."""
    builder = builder_for(*[x for x in tensors if isinstance(x, Tensor)])
    return builder is None and not steering.branches


def _pairs(items: Any, default: Branch | None, name: str, key: str) -> list[tuple[Any, Branch]]:
    is_list = isinstance(items, list | tuple) and len(items) > 0
    if not is_list or not all(isinstance(x, list | tuple) and len(x) == 2 for x in items):
        raise TypeError(f"{name} must be a list of ({key}, function) pairs, got {items!r:.80}")
    for function in [pair[1] for pair in items] + [default] * (default is not None):
        _expect_callable(function, f"{name}: each branch")
    return list(items)


def case(
    pred_fn_pairs: Sequence[tuple[Tensor, Branch]],
    default: Branch | None = None,
    name: str | None = None,
) -> Any:
    """The result of the first function whose predicate is true, as with `if` and `elif`.

    If none is, it is that of `default`, or without one, of the last function. See `cond`.

    >>> x = paddle.to_tensor(5)
    >>> case([(x < 0, lambda: -x), (x < 9, lambda: x * 2)], default=lambda: x).item()
    10
    """
    pairs = _pairs(pred_fn_pairs, default, "case: pred_fn_pairs", "predicate")
    default = pairs.pop()[1] if default is None else default
    if _is_plain(*(pred for pred, _ in pairs)):
        return next((function for pred, function in pairs if pred), default)()
    flags, functions = [], []
    for pred, function in pairs:
        if isinstance(pred, Tensor):
            flags.append(as_flag(pred).reshape([]))
            functions.append(function)
        elif pred:
            default = function
            break
    return _first_true(stack(flags), functions, default) if flags else default()


def switch_case(
    branch_index: Tensor,
    branch_fns: Mapping[int, Branch] | Sequence[Branch] | Sequence[tuple[int, Branch]],
    default: Branch | None = None,
    name: str | None = None,
) -> Any:
    """The result of the function that has the number in `branch_index`.

    The functions are numbered by a dict, by pairs, or by their positions. Any other number gets
    `default`, or without one, the function with the highest. See `cond`.

    >>> x = paddle.to_tensor(3.0)
    >>> switch_case(paddle.to_tensor(1), [lambda: x + 1, lambda: x * x]).item()
    9.0
    """
    if not isinstance(branch_index, Tensor) or dtype_of(branch_index).kind not in "iu":
        raise TypeError(
            f"switch_case: branch_index must be a tensor of one integer, got {branch_index!r:.120}"
        )
    items: Any = list(branch_fns.items()) if isinstance(branch_fns, Mapping) else branch_fns
    if isinstance(items, list | tuple) and all(map(callable, items)):
        items = list(enumerate(items))
    numbers = [n for n, _ in _pairs(items, default, "switch_case: branch_fns", "number")]
    if not all(isinstance(n, Integral) for n in numbers):
        raise TypeError(f"switch_case: branches must be numbered by integers, got {numbers}")
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"switch_case: each branch needs a number of its own, got {numbers}")
    functions, numbers = dict(items), sorted(numbers)
    default = functions[numbers.pop()] if default is None else default
    if _is_plain(branch_index):
        return functions.get(int(branch_index), default)()
    expect_one_element(Spec(shape_of(branch_index), dtype_of(branch_index)))
    with on_device_of(branch_index):
        flags = branch_index.astype("int64").reshape([]) == to_tensor(numbers, "int64")
    return _first_true(flags, [functions[n] for n in numbers], default)
