"""Keeping a release's calls working where a signature has since taken Paddle's order."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

from imperative.core.arguments import Function


def name_was_in_place_of(parameter: str) -> Callable[[Function], Function]:
    """For a function whose `name` stood where `parameter` does, which takes no strings.

    A string or None in that place, as the last positional argument, is still the name.
    """

    def decorate(function: Function) -> Function:
        count = list(inspect.signature(function).parameters).index(parameter) + 1

        @functools.wraps(function)
        def _call(*args: Any, **kwargs: Any) -> Any:
            if len(args) == count and (args[-1] is None or isinstance(args[-1], str)):
                return function(*args[:-1], **{"name": args[-1]} | kwargs)
            return function(*args, **kwargs)

        vars(_call)["name_was_in_place_of"] = parameter  # for the check of released signatures
        return cast(Function, _call)

    return decorate
