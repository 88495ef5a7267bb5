"""`imperative run --check`: what would stop a script, found without running any of it."""

import ast
import builtins
import importlib
import importlib.util
import re
import sys
import tokenize
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

_PACKAGES = "paddle", "imperative"
_PYTHON_2_MODULES = {
    "cPickle",
    "cStringIO",
    "StringIO",
    "Queue",
    "urllib2",
    "ConfigParser",
    "commands",
    "__builtin__",
}
_PYTHON_2_METHODS = {"iteritems", "iterkeys", "itervalues"}
_PYTHON_2_NAMES = {"basestring", "raw_input", "reduce", "unichr", "unicode"}
_CANNOT_OPEN = 2


class Finding(NamedTuple):
    line: int
    text: str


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


def _parsed(source: str) -> tuple[ast.AST, list[Finding]]:
    """Each statement that Python refuses is noted, and replaced, so that all of them are found."""
    lines, findings = source.split("\n"), list[Finding]()
    while True:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse("\n".join(lines)), findings
        except (SyntaxError, ValueError) as error:
            line = min(getattr(error, "lineno", None) or 1, len(lines))
            if findings and line <= findings[-1].line:  # the repair did not help
                return ast.parse(""), [*findings, Finding(line, "the rest was not checked")]
            findings.append(
                Finding(line, f"Python 2 syntax, or a mistake: {getattr(error, 'msg', error)}")
            )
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


def _lack(path: str) -> str | None:
    """Why a dotted name cannot be had. What follows a function or a class is not looked at."""
    from imperative.fluid.namespaces import OutOfScope

    found: object = importlib.import_module("imperative")
    for name in path.split(".")[1:]:
        if not isinstance(found, ModuleType):
            return None
        try:
            found = getattr(found, name)
        except AttributeError as error:
            inner = f"{found.__name__}.{name}"
            if not hasattr(found, "__path__") or importlib.util.find_spec(inner) is None:
                reason = str(error).partition(". ")[2]
                return f"{path} is not offered" + f". {reason}" * ("out of scope" in reason)
            found = importlib.import_module(inner)
        if isinstance(found, OutOfScope):
            return f"{path} is not offered. {found.reason}."
    return None


def _imports(tree: ast.AST) -> Iterator[tuple[ast.alias, str, str, str]]:
    """Each with the dotted name that it imports, the name that it binds, and its meaning."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield alias, alias.name, alias.asname or top, alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (f"{node.module}." if node.module else "")
            for alias in node.names:
                path = (module + alias.name).removesuffix(".*")
                yield alias, path, alias.asname or alias.name, path


def _uses(node: ast.AST, bound: dict[str, str]) -> Iterator[tuple[int, str]]:
    parts, inner = list[str](), node
    while isinstance(inner, ast.Attribute):
        parts.insert(0, inner.attr)
        inner = inner.value
    if parts and isinstance(inner, ast.Name) and inner.id in bound:
        is_assigned = isinstance(getattr(node, "ctx", None), ast.Store)
        yield inner.lineno, ".".join([bound[inner.id], *(parts[:-1] if is_assigned else parts)])
    else:
        for child in ast.iter_child_nodes(node):
            yield from _uses(child, bound)


def _local_files(path: str, importer: Path, roots: list[Path]) -> Iterator[Path]:
    names, level = path.lstrip(".").split("."), len(path) - len(path.lstrip("."))
    for folder in (
        importer.parents[level - 1 : level] if level else dict.fromkeys([*roots, importer.parent])
    ):
        for count in range(len(names) + 1):
            stem = folder.joinpath(*names[:count])
            candidates = [stem / "__init__.py"] * bool(count or level) + [
                Path(f"{stem}.py")
            ] * bool(count)
            yield from filter(Path.is_file, candidates)


def _added_to_path(nodes: list[ast.AST], root: Path) -> Iterator[Path]:
    for call in (node for node in nodes if isinstance(node, ast.Call) and node.args):
        if ast.unparse(call.func).startswith("sys.path.") and isinstance(
            call.args[-1], ast.Constant
        ):
            yield (root / str(call.args[-1].value)).resolve()


def _leftovers(nodes: list[ast.AST], starred: list[str]) -> Iterator[Finding]:
    """What parses, and still belongs to Python 2 or to the parts of fluid that are out of scope."""
    fields = [getattr(node, field, None) for node in nodes for field in ("name", "asname", "arg")]
    stored = [x.id for x in nodes if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Load)]
    defined = {*vars(builtins), "xrange", *fields, *stored}
    is_all_paddle = bool(starred) and all(path.partition(".")[0] in _PACKAGES for path in starred)
    for node in nodes:
        match node:
            case ast.Call(func=ast.Attribute(attr=method), args=[]) if method in _PYTHON_2_METHODS:
                yield Finding(node.lineno, f"{method} is a method of Python 2")
            case ast.BinOp(left=ast.Name(id="print"), op=ast.RShift()):
                yield Finding(node.lineno, "Python 2 syntax: print >>")
            case ast.keyword(arg="lod_level", value=ast.Constant(value=level)) if level:
                yield Finding(node.lineno, "LoD tensors are out of scope; pad the sequences")
            case ast.Name(id=name) if name not in defined and not name.startswith("__"):
                lacks = [_lack(f"{path}.{name}") for path in starred] if is_all_paddle else [None]
                if name in _PYTHON_2_NAMES:
                    yield Finding(node.lineno, f"{name} is a name of Python 2")
                elif all(lacks):
                    yield Finding(node.lineno, str(lacks[0]))


def _examined(file: Path, roots: list[Path]) -> tuple[list[Finding], list[Path]]:
    try:
        with tokenize.open(file) as opened:
            tree, findings = _parsed(opened.read())
    except (SyntaxError, UnicodeError) as error:
        return [Finding(1, f"Python 3 cannot read it ({error}); save it as UTF-8")], []
    nodes = list(ast.walk(tree))
    attempts = [x for x in nodes if isinstance(x, ast.Try) and x.handlers]
    optional = {alias for node in attempts for alias, *_ in _imports(node)}
    conditional = {alias for x in nodes if isinstance(x, ast.If) for alias, *_ in _imports(x)}
    roots += [folder for folder in _added_to_path(nodes, roots[0]) if folder not in roots]
    bound, imported, starred = {"fluid": "paddle.fluid"}, list[Path](), list[str]()
    for alias, path, name, meaning in _imports(tree):
        starred += [path] * (name == "*")
        if (top := path.partition(".")[0]) not in _PACKAGES:
            imported += _local_files(path, file, roots)
            if top in _PYTHON_2_MODULES and alias not in optional | conditional:
                findings.append(Finding(alias.lineno, f"{top} is a module of Python 2"))
        elif not (lack := _lack(path)):
            bound[name] = meaning
        elif alias not in optional:
            findings.append(Finding(alias.lineno, lack))
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            top, dot, rest = ast.unparse(node.value).partition(".")
            if top in bound and re.fullmatch(r"[\w.]*", rest):
                bound[node.targets[0].id] = bound[top] + dot + rest
    findings += [Finding(line, lack) for line, path in _uses(tree, bound) if (lack := _lack(path))]
    findings += _leftovers(nodes, starred)
    return sorted(set(findings)), imported


def check_script(script: str) -> int:
    """Returns 1 if anything was found."""
    main = Path(script) / "__main__.py" if Path(script).is_dir() else Path(script)
    files, roots, count = [main.resolve()], [main.resolve().parent], 0
    for file in files:  # which grows
        try:
            findings, imported = _examined(file, roots)
        except OSError as error:
            print(f"imperative run: cannot open {file}: {error.strerror}", file=sys.stderr)
            return _CANNOT_OPEN
        files += [path for path in dict.fromkeys(imported) if path not in files]
        shown = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
        for line, text in findings:
            print(f"{shown}:{line}: {text}")
        count += len(findings)
    print(
        f"{count or 'no'} problem{'s' * (count != 1)} in {len(files)} file{'s' * (len(files) != 1)}"
    )
    return int(count > 0)
