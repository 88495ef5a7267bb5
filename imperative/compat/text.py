"""What `paddle.compat` had for code that ran on both Python 2 and 3."""

from typing import Any

__all__ = ["floor_division", "get_exception_message", "long_type", "to_bytes", "to_text"]

long_type, get_exception_message = int, str


def floor_division(x: Any, y: Any) -> Any:
    return x // y


def _converted(obj: Any, kind: type, convert: Any, inplace: bool) -> Any:
    if isinstance(obj, dict):
        new: Any = dict(_converted(pair, kind, convert, False) for pair in map(list, obj.items()))
    elif isinstance(obj, list | set):
        new = type(obj)(_converted(item, kind, convert, False) for item in obj)
    else:
        return convert(obj) if isinstance(obj, kind) else obj
    if not inplace:
        return new
    obj.clear()
    (obj.extend if isinstance(obj, list) else obj.update)(new)
    return obj


def to_text(obj: Any, encoding: str = "utf-8", inplace: bool = False) -> Any:
    """Decode bytes, alone or in a list, set or dict."""
    return _converted(obj, bytes, lambda data: data.decode(encoding), inplace)


def to_bytes(obj: Any, encoding: str = "utf-8", inplace: bool = False) -> Any:
    """The reverse of `to_text`."""
    return _converted(obj, str, lambda text: text.encode(encoding), inplace)
