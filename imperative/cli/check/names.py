"""Resolving a script's imports, names and attributes."""

import ast
import builtins
import contextlib
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.machinery import ModuleSpec
from pathlib import Path

from imperative.cli import removed_names
from imperative.cli.check import offered, sources
from imperative.cli.check.findings import Finding, ProblemError
from imperative.cli.check.paths import Paths
from imperative.cli.check.values import (
    Class,
    Function,
    Instance,
    Known,
    Made,
    Module,
    Opaque,
    Scope,
    Super,
    Value,
)

_PYTHON_2_MODULES = (
    "cPickle cStringIO StringIO Queue urllib2 ConfigParser commands __builtin__".split()  # noqa: SIM905
)
_PYTHON_2_NAMES = "basestring", "file", "long", "raw_input", "reduce", "reload", "unichr", "unicode"
_CONSTANTS = {"six.PY2": False, "six.PY3": True}


def module_of(scope: Scope) -> Module:
    while not isinstance(scope, Module):
        assert scope.parent is not None
        scope = scope.parent
    return scope


class Names(Paths):
    def __init__(self, script: Path, restores: bool) -> None:
        super().__init__()
        self.restores, self.needs_restoring = restores, False  # the names that were removed
        self.roots = [str(script.parent)]  # the script's folder, and what it adds to `sys.path`
        self.has_unknown_root = False
        self.modules: dict[Path, Module] = {}
        self.assigned: set[str] = set()  # attributes, on any object and in any file

    def run(self, statements: Sequence[ast.stmt], scope: Scope) -> None:
        raise NotImplementedError

    def load(self, file: Path, name: str, is_local: bool) -> Module:
        """Follow a file's top level the first time, and meet its stops every time."""
        if file not in self.modules:
            module = self.modules[file] = Module(sources.Source(file, is_local), name=name)
            module.names.update(__name__=Known(name), __file__=Known(str(file)))
            module.folders = [str(file.parent)] * (file.name == "__init__.py")
            self.assigned |= module.source.attributes
            module.stops = self.apart(lambda: self.run(module.source.tree.body, module)).stops
            module.stops |= {Finding(file, *x, SyntaxError) for x in module.source.errors.items()}
        self.meet(self.modules[file].stops)
        return self.modules[file]

    def _is_restored(self, path: str) -> bool:
        is_restored = self.restores and removed_names.is_restored(path)
        self.needs_restoring |= is_restored
        return is_restored

    def _from_spec(self, spec: ModuleSpec, name: str, importer: sources.Source) -> Value:
        if spec.origin is None:  # a folder without __init__.py
            return Module(importer, name=name, folders=list(spec.submodule_search_locations or ()))
        file = Path(spec.origin).resolve()
        is_local = any(map(file.is_relative_to, self.roots)) and "site-packages" not in file.parts
        return self.load(file, name, is_local) if file.suffix == ".py" else Opaque(name)

    def _top_level(self, name: str, importer: sources.Source) -> Value:
        own = sources.locate(name, self.roots)
        if not (own and own.origin) or name in (*offered.PADDLES, *sys.builtin_module_names):
            if offered.may_import(name):
                with contextlib.suppress(ImportError):
                    return offered.library(name)
            if name in sys.stdlib_module_names or self._is_restored(name):
                return Opaque(name)
            folders = sys.path[not sys.flags.safe_path :]  # the first becomes the script's
            spec = sources.locate(name, folders) or sources.locate_installed(name)
            if spec and (spec.origin or not own):
                places = spec.submodule_search_locations or [spec.origin or ""]
                is_read = any(sources.uses_paddle(Path(place)) for place in places)
                return self._from_spec(spec, name, importer) if is_read else Opaque(name)
        if self.has_unknown_root and importer.is_local:  # it is most often a folder above
            own = own or sources.locate(name, list(map(str, importer.file.parents[:4])))
        if own:
            return self._from_spec(own, name, importer)
        reason = "a module of Python 2" if name in _PYTHON_2_MODULES else "not installed"
        if self.has_unknown_root and importer.is_local and name not in _PYTHON_2_MODULES:
            return None
        raise ProblemError(f"{name} is {reason}", ModuleNotFoundError)

    def _submodule(self, package: Value, name: str) -> Value:
        if isinstance(package, Known) and not self._is_restored(f"{package.path}.{name}"):
            return offered.submodule(package, name)
        if not isinstance(package, Module):
            return self.member(package, name)
        path = f"{package.name}.{name}"
        if not (spec := sources.locate(name, package.folders)):
            raise ProblemError(f"there is no module {path}", ModuleNotFoundError)
        found = self._from_spec(spec, path, package.source)
        package.names.setdefault(name, found)
        return found

    def import_module(self, path: str, level: int, scope: Scope) -> tuple[Value, Value]:
        """The first and the last of the modules on a dotted path."""
        parts, source, found = path.split(".") if path else [], scope.source, None
        if not level:
            found = self._top_level(parts.pop(0), source)
        elif "." not in module_of(scope).name and not module_of(scope).folders:
            raise ProblemError("a relative import needs a package", ImportError)
        elif (file := source.file.parents[level - 1] / "__init__.py").is_file():
            found = self.load(file, file.parent.name, source.is_local)
        else:
            found = Module(source, name=file.parent.name, folders=[str(file.parent)])
        first = found
        for part in parts:
            found = self._submodule(found, part)
        return first, found

    def import_member(self, module: Value, name: str) -> Value:
        is_pending = isinstance(module, Module) and name not in module.names
        if isinstance(module, Module) and is_pending and sources.locate(name, module.folders):
            return self._submodule(module, name)
        try:
            return self.member(module, name)
        except ProblemError as problem:
            raise ProblemError(problem.text, ImportError) from None

    def _starred(self, module: Module, name: str, seen: set[Module]) -> list[Value]:
        """The value that the module's imports of `*` give a name, if they give it one."""
        seen.add(module)
        for star in reversed(module.stars):
            if isinstance(star, Known):
                names = getattr(star.object, "__all__", None) or dir(star.object)
                if name in names:
                    return [offered.member(star, name)]
            elif not isinstance(star, Module):
                return [] if name in vars(builtins) else [None]
            elif name in star.names:
                return [star.names[name]]
            elif star not in seen and (found := self._starred(star, name, seen)):
                return found
            elif star.source.hides_names and name not in vars(builtins):
                return [None]
        return []

    def lookup(self, name: str, scope: Scope) -> Value:
        current: Scope | None = scope
        while current is not None:
            if name in current.names and (current is scope or not isinstance(current, Class)):
                return current.names[name]
            current = current.parent
        if found := self._starred(module_of(scope), name, set()):
            return found[0]
        if name in vars(builtins):
            return Known(vars(builtins)[name], name)
        if name in scope.source.names or name == "xrange" or name.startswith("__"):
            return None
        if name in _PYTHON_2_NAMES:
            raise ProblemError(f"{name} is a name of Python 2", NameError)
        if scope.source.hides_names:
            return None
        raise ProblemError(self._absence(module_of(scope), name), NameError)

    def _absence(self, module: Module, name: str) -> str:
        for star in module.stars:
            if isinstance(star, Known) and star.path.partition(".")[0] in offered.PADDLES:
                return f"{name} is not defined, and not among the names of {star.path}"
        return f"{name} is not defined"

    def _module_member(self, module: Module, name: str) -> Value:
        if name in module.names:
            return module.names[name]
        if found := self._starred(module, name, set()):
            return found[0]
        is_possible = name in module.source.names or module.source.hides_names
        if is_possible or name.startswith("__") or sources.locate(name, module.folders):
            return None
        raise ProblemError(f"{module.name}.{name} is not defined")

    def _inherited(
        self, owner: Instance | Class, lineage: list[Value], name: str, is_called: bool
    ) -> Value:
        for kind in lineage:
            if isinstance(kind, Class):
                if name in kind.names:
                    return self._bound(kind.names[name], owner)
            elif isinstance(owner, Class) or not (
                isinstance(kind, Known) and isinstance(kind.object, type)
            ):
                return None
            elif hasattr(kind.object, name) or (kind is lineage[-1] and is_called):
                if not any(isinstance(each, Class) and each.is_open for each in lineage):
                    return offered.instance_member(kind.object, name, is_called, is_exact=True)
                return None
        return None

    @staticmethod
    def _bound(value: Value, owner: Instance | Class) -> Value:
        if not isinstance(value, Function):
            return value
        if value.is_decorated_with("classmethod"):
            return replace(value, receiver=(owner.kind if isinstance(owner, Instance) else owner,))
        if isinstance(owner, Class) or value.is_decorated_with("staticmethod"):
            return value
        return replace(value, receiver=(owner,))

    def _member(self, owner: Value, name: str, is_called: bool) -> Value:
        match owner:
            case Known() if not self._is_restored(f"{owner.path}.{name}"):
                return offered.member(owner, name)
            case Made(kind):
                return offered.instance_member(kind, name, is_called)
            case Opaque(path):
                path = f"{path}.{name}"
                return Known(_CONSTANTS[path]) if path in _CONSTANTS else Opaque(path)
            case Module():
                return self._module_member(owner, name)
            case Instance() if name in owner.names:
                return owner.names[name]
            case Instance(kind):
                return self._inherited(owner, kind.lineage(), name, is_called)
            case Class():
                return self._inherited(owner, owner.lineage(), name, is_called)
            case Super(after, instance) if after in (lineage := instance.kind.lineage()):
                return self._inherited(
                    instance, lineage[lineage.index(after) + 1 :], name, is_called
                )
        return None

    def member(self, owner: Value, name: str, is_called: bool = False) -> Value:
        try:
            return self._member(owner, name, is_called)
        except ProblemError:
            if name in self.assigned and not isinstance(owner, Known):
                return None
            if isinstance(owner, Known) and f"{owner.path}.{name}" in self.assigned:
                return None
            raise
