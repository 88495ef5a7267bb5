"""The ops that docs/own-ops.md defines. Their code keeps the page's line numbers."""

import contextlib
import functools
import io
import re
import types

from support.helpers import ROOT


@functools.cache
def tutorial():
    # Under a script's name, it shares its cached kernels with the page's own run.
    page, module = ROOT / "docs" / "own-ops.md", types.ModuleType("__main__")
    parts = re.split(r"(?ms)^(?<=```python\n)(.*?)^(?=```)", page.read_text())
    source = "".join(part if i % 2 else "\n" * part.count("\n") for i, part in enumerate(parts))
    with contextlib.redirect_stdout(io.StringIO()):
        exec(compile(source, page, "exec"), vars(module))
    return module
