"""What Python and NumPy have removed since fluid's time, put back for a script that imports it."""

import builtins
import collections
import collections.abc
import functools
import re
from typing import Any

import numpy as np

from imperative.core.one_element import OneElement

_IMPORT = re.compile(rb"(?m)^\s*(import|from)\b.*\b(paddle|imperative)\b.*\bfluid\b")


def imports_fluid(source: bytes) -> bool:
    return _IMPORT.search(source) is not None


@functools.cache
def supply() -> None:
    vars(builtins).setdefault("xrange", range)
    for kind in float, int, object, str, complex:
        vars(np).setdefault(kind.__name__, kind)
    for name in collections.abc.__all__:
        vars(collections).setdefault(name, vars(collections.abc)[name])

    plain = np.array

    @functools.wraps(plain)
    def array(*args: Any, **kwargs: Any) -> Any:
        """Scripts write `"%f" % np.array(loss)`."""
        result = plain(*args, **kwargs)
        return result.view(OneElement) if args and type(args[0]) is OneElement else result

    vars(np)["array"] = array
