"""Finding and parsing a script's files, without running any."""

import ast
import functools
import re
import sys
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

_IMPORTS_PADDLE = re.compile(rb"(?m)^\s*(import|from) +(paddle|imperative)\b")


def _statement(lines: list[str], line: int) -> range:
    """The lines of the statement that holds one, going by brackets and backslashes."""
    start = depth = 0
    for i, text in enumerate(lines):
        code = re.sub(r"""("(\\.|[^"\\])*"|'(\\.|[^'\\])*'|#.*)""", "", text).rstrip()
        depth = max(depth + sum(map(code.count, "([{")) - sum(map(code.count, ")]}")), 0)
        if not depth and not code.endswith("\\"):
            if i >= line:
                return range(start, i + 1)
            start = i + 1
    return range(line, line + 1)


def _parsed(source: str) -> tuple[ast.Module, dict[int, str]]:
    """Each statement that Python refuses is noted, and replaced, so that all of them are found."""
    lines, errors = source.split("\n"), dict[int, str]()
    while True:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse("\n".join(lines)), errors
        except (SyntaxError, ValueError) as error:
            line = min(getattr(error, "lineno", None) or 1, len(lines))
            if errors and line <= max(errors):  # the repair did not help
                return ast.parse(""), {line: "the rest was not checked"} | errors
            errors[line] = f"Python 2 syntax, or a mistake: {getattr(error, 'msg', error)}"
            if isinstance(error, TabError):
                lines = [text.expandtabs() for text in lines]
                continue
            first, *rest = _statement(lines, line - 1)
            indent, word = re.findall(r"^(\s*)(\w*)", lines[first])[0]
            opens = lines[[first, *rest][-1]].partition("#")[0].rstrip().endswith(":")
            header = {"except": "except Exception:", "elif": "elif 1:", "else": "else:"}.get(word)
            lines[first] = indent + (
                f"{header or 'if 1:'}{'' if opens else ' pass'}" if opens or header else "pass"
            )
            for i in rest:
                lines[i] = ""


def bound_names(tree: ast.AST) -> Iterator[str]:
    """The names that any code in it assigns, defines or imports."""
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                yield name
            case ast.alias():
                yield node.asname or node.name.partition(".")[0]
            case _ if isinstance(defined := getattr(node, "name", None), str):
                yield defined


class Source:
    """A parsed file. It is local if it is the script's own, and not an installed package's."""

    def __init__(self, file: Path, is_local: bool) -> None:
        self.file, self.is_local = file, is_local
        try:
            with tokenize.open(file) as opened:
                self.tree, self.errors = _parsed(opened.read())
        except (SyntaxError, UnicodeError) as error:
            self.tree = ast.parse("")
            self.errors = {1: f"Python 3 cannot read it ({error}); save it as UTF-8"}
        self.names = set(bound_names(self.tree))
        self.rebound: set[str] = set()  # by `global` or `nonlocal`, so at any time
        self.attributes: set[str] = set()  # that it assigns, on any object
        self.hides_names = bool(self.errors)  # it may bind names that `names` lacks
        for node in ast.walk(self.tree):
            match node:
                case ast.Global() | ast.Nonlocal():
                    self.rebound.update(node.names)
                case ast.Attribute(ctx=ast.Store()):
                    self.attributes.add(node.attr)
                case ast.Name(id="globals" | "locals" | "exec" | "setattr" | "__getattr__"):
                    self.hides_names = True


def locate(name: str, folders: Sequence[str]) -> ModuleSpec | None:
    """The module of this undotted name in the first of the folders that has it."""
    return PathFinder.find_spec(name, list(folders))


def locate_installed(name: str) -> ModuleSpec | None:
    """The same for what is built in or has a finder of its own, as editable installs do."""
    finders = (x for x in sys.meta_path if x is not PathFinder and hasattr(x, "find_spec"))
    return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)


@functools.cache
def uses_paddle(location: Path) -> bool:
    """Whether a file, or any file in a folder, imports it."""
    files = location.rglob("*.py") if location.is_dir() else [location]
    texts = (file.read_bytes() for file in files if file.is_file())
    return any(_IMPORTS_PADDLE.search(t) for t in texts if b"paddle" in t or b"imperative" in t)
