"""Feeding programs from readers. A reader is a function that returns an iterator of samples."""

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from imperative import io
from imperative.core.dtypes import NumpyDType
from imperative.core.modes import eagerly
from imperative.core.tensor import Tensor, dtype_of
from imperative.fluid.core import EOFException, LoDTensor
from imperative.fluid.mode import in_dygraph_mode
from imperative.fluid.namespaces import LOD, missing
from imperative.io.sampler import batched
from imperative.ir.program import Program, Value
from imperative.ir.static_builder import Variable, default_main_program
from imperative.ops.creation import to_tensor
from imperative.reader import Reader, batch
from imperative.static.argument_checks import (  # noqa: F401 - of `fluid.data_feeder`
    check_dtype,
    check_type,
    check_variable_and_dtype,
    convert_dtype,
)
from imperative.static.places import cpu_places

__all__ = ["DataFeeder", "DataLoader", "GeneratorLoader", "PyReader"]
__getattr__ = missing(__name__)

_started: "weakref.WeakSet[GeneratorLoader]" = weakref.WeakSet()


def converted(array: Any, dtype: NumpyDType, name: str) -> Any:
    """A feed in its variable's dtype, unless integers would wrap round."""
    result = array.astype(dtype, copy=False)
    may_wrap = result is not array and {array.dtype.kind, dtype.kind} <= {"i", "u"}
    if may_wrap and (lost := array[result != array]).size:
        raise ValueError(f"{name} is {dtype}, which cannot hold {lost[0]}; use a wider dtype")
    return result


def _column(samples: Sequence[Any], variable: Tensor) -> Any:
    try:
        array = np.array(samples, None if dtype_of(variable).kind in "iu" else dtype_of(variable))
    except ValueError:
        raise ValueError(
            f"the samples for {variable.name} are not numbers of one shape. {LOD}."
        ) from None
    array = converted(array, dtype_of(variable), variable.name)
    shape = [int(size) for size in variable.shape]
    if array.ndim == len(shape):
        return array
    try:
        return array.reshape(shape)
    except ValueError:
        raise ValueError(
            f"{variable.name} is {shape}, and cannot take {list(array.shape)}"
        ) from None


class DataFeeder:
    """Turns a list of samples into the `feed` of `Executor.run`.

    `feed_list` holds the input variables, or their names in `program`. Each sample has an entry for
    each of them, in that order. `place` has no effect.

    >>> from imperative import fluid
    >>> with fluid.program_guard(fluid.Program()):
    ...     feeder = fluid.DataFeeder([fluid.data("x", [None, 2]), fluid.data("y", [None, 1])])
    >>> feed = feeder.feed([([1, 2], 0), ([3, 4], 1)])
    >>> feed["x"].tolist(), feed["y"].tolist()
    ([[1.0, 2.0], [3.0, 4.0]], [[0.0], [1.0]])
    """

    def __init__(
        self, feed_list: Sequence[Any], place: Any = None, program: Program | None = None
    ) -> None:
        named = (program or default_main_program()).var
        self._variables = [named(x) if isinstance(x, str) else x for x in feed_list]

    def feed(self, iterable: Iterable[Any]) -> dict[str, Any]:
        """Stack a list of samples into a dict from each variable's name to an array.

        The array has the variable's dtype, and is reshaped to its shape if their ranks differ.
        """
        samples = list(iterable)
        if wrong := [len(sample) for sample in samples if len(sample) != len(self._variables)]:
            raise ValueError(
                f"a sample has {wrong[0]} entries, for {len(self._variables)} variables"
            )
        return {
            x.name: _column([each[i] for each in samples], x) for i, x in enumerate(self._variables)
        }

    def feed_parallel(self, iterable: Iterable[Any], num_places: int | None = None) -> list[Any]:
        """A list of feeds, from one list of samples for each place. `Executor.run` joins them."""
        return [self.feed(each) for each in iterable]

    def decorate_reader(
        self,
        reader: Reader,
        multi_devices: bool,
        num_places: int | None = None,
        drop_last: bool = True,
    ) -> Reader:
        """Turn a reader of lists of samples into a reader of feeds.

        With `multi_devices`, each item is a list of `num_places` feeds, and `drop_last` leaves out
        a shorter last one.
        """
        if not multi_devices:
            return lambda: map(self.feed, reader())
        count = num_places or len(cpu_places())
        return lambda: map(self.feed_parallel, batched(reader(), count, drop_last))


class GeneratorLoader:
    """A loader of batches from a Python generator, which `DataLoader.from_generator` makes.

    Give it data with `set_sample_generator`, `set_sample_list_generator` or `set_batch_generator`.
    Eagerly, iterating gives a list of tensors for each batch. For a program it gives a `feed` for
    `Executor.run`. Alternatively, `start()` has it feed each run by itself.

    Nothing is read ahead, so `capacity`, `use_double_buffer` and `use_multiprocess` have no effect.

    Args:
        feed_list: The program's input variables, in the order of a sample's entries.
        return_list: For a program, give each place's batch as a list instead of a dict by name.
        drop_last: With several places, leave out a last step that lacks a batch for each.
    """

    queue = SimpleNamespace(size=lambda: 0)  # of batches that are read ahead

    def __init__(
        self,
        feed_list: Sequence[Tensor] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        use_multiprocess: bool = False,
        drop_last: bool = True,
    ) -> None:
        self._variables, self._is_eager = list(feed_list or ()), in_dygraph_mode() or not feed_list
        self.iterable, self._return_list, self._drop_last = iterable, return_list, drop_last
        self._reader: Reader | None = None
        self._running: Iterator[Any] = iter(())  # after `start`
        self._cursor: Iterator[Any] | None = None  # for `next`

    def set_batch_generator(self, reader: Reader, places: Any = None) -> Self:
        """Read from `reader`, each of whose items has one whole array for each variable.

        With a list of `places`, a program's step takes a batch for each. It returns the loader.
        """
        self._reader, self._places = reader, len(places) if isinstance(places, list | tuple) else 1
        return self

    def set_sample_list_generator(self, reader: Reader, places: Any = None) -> Self:
        """Read from `reader`, each of whose items is a list of samples, as `paddle.batch` gives."""

        def arrays(samples: Any) -> list[Any]:
            if self._variables:
                return list(DataFeeder(self._variables).feed(samples).values())
            return [np.array(column) for column in zip(*samples, strict=True)]

        return self.set_batch_generator(lambda: map(arrays, reader()), places)

    def set_sample_generator(
        self, reader: Reader, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> Self:
        """Read single samples from `reader`, and group them into batches of `batch_size`."""
        return self.set_sample_list_generator(batch(reader, batch_size, drop_last), places)

    decorate_batch_generator = decorate_tensor_provider = set_batch_generator
    decorate_sample_list_generator = decorate_paddle_reader = set_sample_list_generator
    decorate_sample_generator = set_sample_generator

    def __iter__(self) -> Iterator[Any]:
        if self._reader is None:
            raise RuntimeError("the loader has no data; call set_sample_list_generator or the like")
        rows = ([each] if isinstance(each, np.ndarray) else each for each in self._reader())
        if self._is_eager:
            return ([eagerly(to_tensor, array) for array in row] for row in rows)
        names = [x.name for x in self._variables]
        feeds = (dict(zip(names, map(LoDTensor, row), strict=True)) for row in rows)
        steps = batched(feeds, self._places, self._drop_last)
        is_listed = self._return_list and self.iterable
        return ([list(feed.values()) for feed in step] for step in steps) if is_listed else steps

    def __call__(self) -> Self:
        """The loader, which may still be given its generator."""
        self._cursor = None
        return self

    def __next__(self) -> Any:
        """The next batch, or `StopIteration` at the end. Calling the loader starts it again."""
        self._cursor = self._cursor or iter(self)
        return next(self._cursor)

    next = __next__

    def start(self) -> None:
        """Begin an epoch, in which each run takes a batch until one raises `core.EOFException`."""
        self._running = iter(self)
        _started.add(self)

    def reset(self) -> None:
        """End the epoch that `start` began, so that runs are no longer fed."""
        self._running = iter(())
        _started.discard(self)


def next_feeds(inputs: Sequence[Value]) -> list[Any]:
    """From the loaders that have been started for any of these inputs."""
    feeds = []
    for loader in list(_started):
        if any(isinstance(x, Variable) and x._binding.value in inputs for x in loader._variables):  # noqa: SLF001
            if (step := next(loader._running, None)) is None:  # noqa: SLF001
                raise EOFException("the loader has no more batches; call its reset()")
            feeds.append(step)
    return [
        dict(itertools.chain(*(feed.items() for feed in place)))
        for place in zip(*feeds, strict=True)
    ]


PyReader = GeneratorLoader


class DataLoader(io.DataLoader):
    """Loads batches from a `Dataset`, as `paddle.io.DataLoader` does.

    In a program, with a `feed_list` and no `return_list`, it gives feeds for `Executor.run` instead
    of lists. To load from a reader, use `from_generator`.
    """

    from_generator: Callable[..., GeneratorLoader] = GeneratorLoader

    def __init__(
        self,
        dataset: Any = (),
        feed_list: Sequence[Tensor] | None = None,
        places: Any = None,
        return_list: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        is_listed = return_list or not feed_list or in_dygraph_mode()
        super().__init__(dataset, feed_list, places, is_listed, *args, **kwargs)
