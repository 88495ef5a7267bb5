"""`imperative run --check`: what would stop a script, found without running any of it.

The check interprets the script abstractly, from its top level: it follows imports, calls and
branches, with values that are either known or unknown. The interpreter is one class in four
steps: `Paths`, `Names`, `Expressions` and `Statements`.
"""

import sys
from pathlib import Path

from imperative.cli.check.findings import Finding
from imperative.cli.check.statements import Statements
from imperative.cli.old_python import imports_fluid

_CANNOT_OPEN = 2
_DEPTH = 10_000  # following one import or call of the script takes dozens of frames


def examine(script: Path, restores: bool = True) -> tuple[list[Finding], list[Finding], int]:
    """The certain findings, the possible ones, and the number of files that were read."""
    interpreter = Statements(script, restores)
    interpreter.load(script, "__main__", is_local=True)
    certain, visited = interpreter.path.stops, 0
    while functions := list(interpreter.functions.values())[visited:]:  # which define more
        visited += len(functions)
        for function in functions:
            if function.scope.source.is_local:
                interpreter.enter_as_if_called(function)
    has_fluid = any(imports_fluid(file.read_bytes()) for file in interpreter.modules)
    if interpreter.needs_restoring and not has_fluid:  # only a fluid script gets old names back
        return examine(script, restores=False)
    order = {file: i for i, file in enumerate(interpreter.modules)}

    def listed(findings: set[Finding]) -> list[Finding]:
        return sorted(findings, key=lambda found: (order[found.file], found.line, found.text))

    return listed(certain), listed(interpreter.findings - certain), len(order)


def _counted(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' * (count != 1)}"


def check_script(script: str) -> int:
    """Returns 1 if something will certainly stop the script."""
    main = Path(script) / "__main__.py" if Path(script).is_dir() else Path(script)
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _DEPTH))
    try:
        certain, possible, files = examine(main.resolve())
    except OSError as error:
        print(f"imperative run: cannot open {error.filename}: {error.strerror}", file=sys.stderr)
        return _CANNOT_OPEN
    for heading, findings in [
        ("These will stop the script:", certain),
        ("These lie in code that may never run:", possible),
    ]:
        if findings:
            print(heading)
        for file, line, text, _ in findings:
            shown = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
            print(f"{shown}:{line}: {text}")
    print(
        f"{_counted(len(certain), 'certain problem')} and {_counted(len(possible), 'possible one')}"
        f" in {_counted(files, 'file')}"
    )
    return int(bool(certain))
