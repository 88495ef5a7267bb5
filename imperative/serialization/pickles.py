"""Reading pickles from elsewhere without running their code.

Not even NumPy's own unpickling runs, since that trusts what it is given. The unpickler sees only
stand-ins, which note how each object is described. `pickled_types` makes the objects afterwards.
"""

import io
import pickle
import pickletools
from typing import IO, Any

from imperative.serialization.files import FormatError
from imperative.serialization.pickled_types import CLASSES, IGNORED, MAKERS, refusal

_RENAMED = {"._core.": ".core.", "__builtin__": "builtins", "pathlib._local": "pathlib"}


class _StandIn:
    path: str  # of the class or function that the pickle names
    arguments: tuple[Any, ...]
    state: dict[str, Any]
    appended: list[Any]
    pairs: list[Any]

    def __new__(cls, *arguments: Any) -> "_StandIn":
        self = super().__new__(cls)
        self.arguments, self.state, self.appended, self.pairs = arguments, {}, [], []
        return self

    def __setstate__(self, state: Any) -> None:
        self.state["state"] = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs.append((key, value))

    def extend(self, items: list[Any]) -> None:
        self.appended += items


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        for old, new in _RENAMED.items():
            path = path.replace(old, new)
        if not (path in MAKERS or path in CLASSES or path in IGNORED):
            raise refusal(f"{module}.{name}")
        return type("StandIn", (_StandIn,), {"path": path})


def _object(stand_in: _StandIn, done: dict[int, Any]) -> Any:
    if stand_in.path not in MAKERS:
        raise refusal(f"call of {stand_in.path}")
    arguments = [
        None if isinstance(x, type) and getattr(x, "path", "") in IGNORED else _made(x, done)
        for x in stand_in.arguments
    ]
    made = MAKERS[stand_in.path](*arguments, **_made(stand_in.state, done))
    if stand_in.pairs:
        made.update(dict(_made(stand_in.pairs, done)))
    if stand_in.appended:
        made.extend(_made(stand_in.appended, done))
    return made


def _made(value: Any, done: dict[int, Any]) -> Any:
    """With objects in place of stand-ins. What occurs twice is made once."""
    if id(value) not in done:
        if isinstance(value, dict):
            made: Any = {_made(key, done): _made(x, done) for key, x in value.items()}
        elif isinstance(value, list | tuple | set | frozenset):
            made = type(value)([_made(x, done) for x in value])
        elif isinstance(value, _StandIn):
            made = _object(value, done)
        elif isinstance(value, type) and issubclass(value, _StandIn):
            if value.path not in CLASSES:
                raise refusal(f"class or function, {value.path}")
            made = CLASSES[value.path]
        else:
            return value
        done[id(value)] = made
    return done[id(value)]


def _length(content: bytes) -> int:
    """The unpickler allocates whatever a length or a memo's number claims, so check those first."""
    stream = io.BytesIO(content)
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            if opcode.name.endswith("PUT") and int(argument or 0) > count:
                raise ValueError(f"it numbers an object {argument:,}")
            if opcode.name == "FRAME" and int(argument or 0) > len(content):
                raise ValueError(f"it claims {argument:,} bytes, and has {len(content):,}")
    except (ValueError, OverflowError) as error:
        raise FormatError(f"is truncated or damaged ({error!s:.200}). Use another copy.") from None
    return stream.tell()


def load_plain(file: IO[bytes]) -> Any:
    """Arrays, containers and plain standard types. The file is left just after them."""
    content = file.read()
    file.seek(_length(content) - len(content), io.SEEK_CUR)
    return _made(_Unpickler(io.BytesIO(content), encoding="latin-1").load(), {})
