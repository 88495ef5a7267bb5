"""What ops do besides computing. Each thread has its own settings."""

import contextlib
import functools
import inspect
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import Any, Protocol, Self, TypeAlias, TypeVar, cast, overload

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")


class Dialect(Protocol):
    """Where an older Paddle behaves differently. A thread has one, and so has a program's value
    that was made under one or from such values. `fluid/dialect.py` describes each hook."""

    def on_result(self, tensor: Any) -> None: ...
    def on_numpy(self, array: Any) -> Any: ...
    def truth(self, tensor: Any) -> bool: ...
    def on_index(self, element: Any) -> Any: ...
    def on_binary(self, x: Any, y: Any) -> tuple[Any, Any]: ...
    def on_mode_switch(self, layer: Any) -> None: ...
    def on_stop_gradient(self, node: Any, stop: bool) -> None: ...
    def on_seed(self, given: Any) -> Any: ...
    def on_stale_weight(self) -> None: ...
    def accumulate(self, old: Any, new: Any) -> Any: ...
    def default_builder(self) -> Any: ...


class _Modes(threading.local):
    grad = True
    builder: Any = None  # the `Builder` that ops are appended to, if any
    spy: Any = None  # takes its place within a hook or PyLayer, while a step is traced
    programs: Any = None  # main and startup, under `program_guard`
    scope: Any = None  # under `scope_guard`
    namer: Any = None  # under `unique_name.guard`
    device: Any = None  # in place of the process's current one
    dialect: Dialect | None = None
    autocast: Any = None  # the `Policy` of `amp.auto_cast`
    outer_autocasts: tuple[Any, ...] = ()  # those of the blocks around it
    packing: Any = None  # under `saved_tensors_hooks`
    is_plain = False  # within a function that `broadcasts_plainly`
    shows_symbols = False  # a variable's shape has them in place of -1
    unknown_is_one = False  # in comparisons, where it is otherwise large
    chose_eager = False  # by `disable_static`, rather than by default
    is_alone = False  # layers exchange nothing with other ranks
    skips_initializers = False  # under `LazyGuard`
    follows_paddle = False  # see `follow_paddle`
    is_for_onnx = False  # what is traced will be exported
    widened = False  # asking for float32 gives float64, as finite differences need
    fuses = True  # built-in functions of large tensors run as one kernel


modes = _Modes()
# Which of "dialect" and "packing" any thread has had. Until then, ops save the time to read them.
rare_modes: set[str] = set()


def follow_paddle() -> None:
    """In all threads, give Paddle's result where it is odd but weights or code depend on it.

    A function reads `modes.follows_paddle` as it chooses its ops and their attributes, and no op
    reads it, so a program computes the same wherever it runs. docs/running.md lists the cases.
    """
    _Modes.follows_paddle = True


Context: TypeAlias = contextlib.AbstractContextManager[None]


@contextlib.contextmanager
def changed(holder: object, name: str, value: Any) -> Iterator[None]:
    """Give an attribute another value for the length of a `with` block."""
    outer = getattr(holder, name)
    try:
        setattr(holder, name, value)
        yield
    finally:
        setattr(holder, name, outer)


def building(builder: Any) -> Context:
    return changed(modes, "builder", builder)


def eagerly(function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Call a function outside any program or trace that is being built."""
    outer = modes.builder
    try:
        modes.builder = None
        return function(*args, **kwargs)
    finally:
        modes.builder = outer


def call_with_grad(
    enabled: bool, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Unlike a `with` block, this restores the mode wherever a Ctrl-C lands."""
    outer = modes.grad
    try:
        modes.grad = enabled
        return function(*args, **kwargs)
    finally:
        modes.grad = outer


def call_opaque(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call users' code that a program holds as one op."""
    with building(modes.spy):
        return call_with_grad(False, function, *args, **kwargs)


def note_graph_break(what: str, seen: Any = None) -> None:
    """Python does something that a trace cannot repeat. `seen` is what it learns."""
    if modes.builder is not None:
        modes.builder.graph_break(what, seen)


def broadcasts_plainly(function: Function) -> Function:
    """For a function whose operands may differ in rank: no dialect changes its own `a + b`."""

    @functools.wraps(function)
    def _call(*args: Any, **kwargs: Any) -> Any:
        outer = modes.is_plain
        try:
            modes.is_plain = True
            return function(*args, **kwargs)
        finally:
            modes.is_plain = outer

    return cast(Function, _call)


class _Suspendable(Generator[Any, Any, Any]):
    """Runs a generator or an awaitable in a grad mode of its own, which each pause puts aside."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled

    def running(self, steps: Any) -> Self:
        self._steps = steps
        return self

    def send(self, value: Any) -> Any:
        return self._resume(self._steps.send, value)

    def throw(self, kind: Any, error: Any = None, traceback: Any = None) -> Any:
        return self._resume(self._steps.throw, kind if error is None else error)

    def __await__(self) -> Self:
        return self

    def _resume(self, method: Callable[[Any], Any], argument: Any) -> Any:
        outer = modes.grad
        try:
            modes.grad = self._enabled
            return method(argument)
        finally:
            self._enabled, modes.grad = modes.grad, outer


class GradMode:
    """A context manager, and a decorator for functions, generators and coroutines."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._outer: dict[int, list[bool]] = {}  # by thread

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy is within no `with` block."""
        GradMode.__init__(self, state["_enabled"])

    def __enter__(self) -> None:
        self._outer.setdefault(threading.get_ident(), []).append(modes.grad)
        modes.grad = self._enabled

    def __exit__(self, *_: object) -> None:
        if outer := self._outer.get(threading.get_ident()):  # a generator may change threads
            modes.grad = outer.pop()

    def __call__(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            return call_with_grad(self._enabled, function, *args, **kwargs)

        def iterate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from _Suspendable(self._enabled).running(function(*args, **kwargs)))

        async def wait(*args: Any, **kwargs: Any) -> Any:
            return await _Suspendable(self._enabled).running(function(*args, **kwargs))

        async def stream(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            generator, own = function(*args, **kwargs), _Suspendable(self._enabled)
            step = generator.asend(None)
            while True:
                try:
                    item = await own.running(step)
                except StopAsyncIteration:
                    return
                try:
                    step = generator.asend((yield item))
                except BaseException as error:
                    step = generator.athrow(error)

        wrappers = {
            inspect.isgeneratorfunction: iterate,
            inspect.iscoroutinefunction: wait,
            inspect.isasyncgenfunction: stream,
        }
        wrapper: Any = next((own for is_kind, own in wrappers.items() if is_kind(function)), call)
        return cast(Function, functools.wraps(function)(wrapper))


@overload
def no_grad() -> GradMode: ...
@overload
def no_grad(func: Function) -> Function: ...
def no_grad(func: Callable[..., Any] | None = None) -> Any:
    """Record no gradient graph, in a `with` block or in a decorated function.

    Results then have `stop_gradient=True`, and nothing is kept for a backward pass, which saves
    memory and time in inference. Parameters may also be changed in place. The mode holds for the
    calling thread only.

    >>> x = to_tensor([1.0], stop_gradient=False)
    >>> with paddle.no_grad():
    ...     y = x * 2
    >>> y.stop_gradient
    True
    >>> @paddle.no_grad()
    ... def double(x):
    ...     return x * 2
    >>> double(x).stop_gradient
    True
    """
    return GradMode(False) if func is None else GradMode(False)(func)


@overload
def enable_grad() -> GradMode: ...
@overload
def enable_grad(func: Function) -> Function: ...
def enable_grad(func: Callable[..., Any] | None = None) -> Any:
    """Record the gradient graph even inside `no_grad`, in a `with` block or a decorated function.

    >>> x = to_tensor([1.0], stop_gradient=False)
    >>> with paddle.no_grad(), paddle.enable_grad():
    ...     y = x * 2
    >>> y.stop_gradient
    False
    """
    return GradMode(True) if func is None else GradMode(True)(func)


class set_grad_enabled(GradMode):  # noqa: N801 - Paddle's name
    """Switch the recording of the gradient graph on or off, for the calling thread.

    A plain call acts at once and lasts. In a `with` block or as a decorator, the old mode returns
    at the end.

    >>> with paddle.set_grad_enabled(False):
    ...     paddle.is_grad_enabled()
    False
    """

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        if not self._outer.get(threading.get_ident()):
            super().__enter__()

    def __call__(self, function: Function) -> Function:
        self.__exit__()
        return super().__call__(function)


def is_grad_enabled() -> bool:
    """Whether this thread records the gradient graph, as it does outside `no_grad`.

    >>> paddle.is_grad_enabled()
    True
    """
    return modes.grad
