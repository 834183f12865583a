"""Loads a plug-in's file with the modules beside it, and hashes the code behind its answers."""

import ast
import builtins
import inspect
import runpy
import sys
import sysconfig
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from stou.errors import StouError
from stou.files import digest, sha256

OTHER_FILES = "other_files"
"""In an identity: the hash of the files besides the one that defines the function."""

_imported: dict[Path, str] = {}
"""For each module beside a plug-in's file, its hash when Python imported it."""
_opened: dict[int, tuple[object, dict[str, str]]] = {}
_edited_s: dict[str, float] = {}


def run_file(path: Path) -> tuple[dict[str, Any], list[Path]]:
    """Runs the file. Gives its globals, and it with the modules beside it that it imports."""
    folder, files = path.parent, {path: None}
    _add_imports(path, folder, files)
    siblings = list(files)[1:]
    names = {file.relative_to(folder).parts[0].removesuffix(".py") for file in siblings}
    hashes = {file: _hash(file) for file in siblings}
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # as when it is run, it can import the modules beside it
    taken = any(not origin.is_relative_to(folder) for origin in filter(None, map(_origin, names)))
    given = {}
    if taken or any(_imported.get(file, now) != now for file, now in hashes.items()):
        # Python would hand over another plug-in's module, or an earlier version of this one's.
        given["__builtins__"] = _PrivatePackage(folder, names).builtins
    else:
        _imported.update(hashes)
    return runpy.run_path(str(path), given, path.stem), list(files)


def source_identity(function: Callable[..., Any], files: Sequence[Path]) -> dict[str, str]:
    """An edited function is another model. Weights and installed packages need a #label."""
    inner = inspect.unwrap(function.func if isinstance(function, partial) else function)
    defining, revision = _definition(inner if inspect.isroutine(inner) else type(inner).__call__)
    identity = {"revision": revision}
    if others := [file for file in files if file.resolve() != defining]:
        identity[OTHER_FILES] = digest(sorted(map(_hash, others)))
        _edited_s[identity[OTHER_FILES]] = max(file.stat().st_mtime for file in others)
    # The function is kept, so that its id is not given to another.
    if _opened.setdefault(id(function), (function, identity))[1] != identity:
        raise StouError(
            f"The source of {function!r} was edited after Python imported it, so the old code "
            "would answer. Reload its module, or restart Python."
        )
    return identity


def last_edit_s(other_files: str) -> float:
    return _edited_s[other_files]


def _definition(function: Any) -> tuple[Path | None, str]:
    try:
        file = Path(inspect.getfile(function)).resolve()
        return file, _hash(file)
    except (OSError, TypeError):
        pass
    try:
        return None, sha256(inspect.getsource(function).encode())  # a notebook's cell
    except (OSError, TypeError):
        raise StouError(
            f"The source of {function!r} cannot be read, so a change to it would go unnoticed. "
            "Define it in a .py file."
        ) from None


def _hash(file: Path) -> str:
    return sha256(file.read_bytes())


def _add_imports(file: Path, folder: Path, found: dict[Path, None]) -> None:
    """From the import statements, so that those inside a function count too."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # importing it says so, if it is ever imported
    for base, parts in _import_paths(tree, file, folder):
        for end in range(1, len(parts) + 1):
            place = base.joinpath(*parts[:end])
            for module in (place / "__init__.py", place.with_name(f"{place.name}.py")):
                if module not in found and module.is_relative_to(folder) and module.is_file():
                    found[module] = None
                    _add_imports(module, folder, found)


def _import_paths(tree: ast.AST, file: Path, folder: Path) -> Iterator[tuple[Path, list[str]]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module, level = getattr(node, "module", None), getattr(node, "level", 0)
            for alias in node.names:
                parts = f"{module}.{alias.name}".split(".") if module else alias.name.split(".")
                if level:
                    yield file.parents[min(level, len(file.parents)) - 1], parts
                elif not _is_installed(parts[0], folder):
                    yield folder, parts


def _is_installed(name: str, folder: Path) -> bool:
    """An installed module goes before a sibling of the same name."""
    origin = _origin(name)
    libraries = (sysconfig.get_path(kind) for kind in ("purelib", "platlib"))
    elsewhere = origin and not origin.is_relative_to(folder)
    return name in sys.stdlib_module_names or bool(
        origin and elsewhere and any(map(origin.is_relative_to, libraries))
    )


def _origin(name: str) -> Path | None:
    """Where `import name` leads now."""
    try:
        spec = find_spec(name)
    except (ImportError, ValueError):
        return None
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return next((Path(place).resolve() for place in places if place), None)


class _PrivatePackage(MetaPathFinder):
    """Imports a folder's modules under a name of their own, for the code that gets `builtins`."""

    def __init__(self, folder: Path, names: set[str]) -> None:
        self._name, self._names = f"stou_plugin_{uuid.uuid4().hex}", names
        self.builtins = {**vars(builtins), "__import__": self._import}
        spec = ModuleSpec(self._name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[self._name] = module_from_spec(spec)
        sys.meta_path.insert(0, self)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path) if fullname.startswith(self._name) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader.exec_module = self._execute  # type: ignore[method-assign]
        return spec

    def _execute(self, module: ModuleType) -> None:
        # From the source, since cached bytecode misses an edit made within the same second.
        file = Path(inspect.getfile(module))
        vars(module)["__builtins__"] = self.builtins
        exec(compile(file.read_bytes(), file, "exec"), vars(module))

    def _import(self, name: str, *given: Any, **named: Any) -> Any:
        arguments = (
            dict(zip(("globals", "locals", "fromlist", "level"), given, strict=False)) | named
        )
        top = name.partition(".")[0]
        if arguments.get("level") or top not in self._names:
            return __import__(name, **arguments)
        module = __import__(f"{self._name}.{name}", **arguments)
        return module if arguments.get("fromlist") else sys.modules[f"{self._name}.{top}"]
