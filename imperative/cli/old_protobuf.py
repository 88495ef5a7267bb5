"""Modules that protoc made before 3.19, which only protobuf's slower runtime still loads."""

import importlib.abc
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any


class _Watcher(importlib.abc.MetaPathFinder):
    """Finds nothing. It sees such a module in time, unless protobuf is loaded already."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> None:
        if not fullname.endswith("_pb2") or "google.protobuf.descriptor" in sys.modules:
            return
        spec = PathFinder.find_spec(fullname, path)
        file = Path(spec.origin if spec and spec.origin else "")
        if file.is_file() and b"_descriptor.FileDescriptor(" in file.read_bytes():
            os.environ.setdefault("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python")


def watch() -> None:
    sys.meta_path.insert(0, _Watcher())
