"""The import graph of user code, read from its source without executing it.

User code is every module outside the standard library, site-packages and paceline.
"""

import ast
import collections
import contextlib
import functools
import hashlib
import importlib.machinery
import importlib.util
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

DYNAMIC_IMPORTERS = frozenset(
    {"import_module", "__import__", "spec_from_file_location", "SourceFileLoader", "run_path", "run_module", "exec"}
)
"""Names of the functions that load code which no import statement names."""
_ENTRY_POINT = re.compile(r"([\w.]+):[\w./-]+")
_LIBRARY_DIRECTORIES = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parent)

_added_directories: list[str] = []
"""The entries that `add_search_directory` has put at the end of `sys.path`, latest first."""
_signatures: dict[Path, tuple[int, str]] = {}
"""The ctime and the digest of each file at its last `evict_stale_modules`."""
_importers: dict[Path, set[Path]] = collections.defaultdict(set)
_evicted_files: set[Path] = set()


class Module(NamedTuple):
    name: str
    file: Path


class Graph(NamedTuple):
    names: dict[Path, str]
    """The module name of each file."""
    edges: dict[Path, set[Path]]
    """The files that each file imports."""


def hash_file(file: str | Path) -> str:
    """Return the SHA-256 digest of the content of `file`."""
    with Path(file).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@functools.cache
def is_library_file(file: str | Path) -> bool:
    """Return whether `file` belongs to the standard library, an installed package or paceline."""
    path = Path(file).resolve()
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or str(file).startswith("<frozen") or any(map(path.is_relative_to, _LIBRARY_DIRECTORIES))


def add_search_directory(directory: Path) -> None:
    """Make the modules in `directory` importable: after installed ones, but before those of earlier calls."""
    search_path = _get_search_path(directory)
    if str(directory) in _added_directories or str(directory) not in sys.path:
        _added_directories[:] = dict.fromkeys([str(directory), *_added_directories])
    sys.path[:] = search_path


def _get_search_path(directory: Path) -> list[str]:
    original = [entry for entry in sys.path if entry not in _added_directories]
    added = [entry for entry in sys.path if entry in _added_directories]
    return [*dict.fromkeys([*original, str(directory), *added])]


def locate_modules(name: str, directory: Path) -> list[Module]:
    """Return the user modules that importing `name` executes, outermost package first. Nothing is imported.

    Args:
        name: A dotted name. Trailing parts that are not modules are ignored.
        directory: Searched as if it had been passed to `add_search_directory`.
    """
    parts, modules = name.split("."), []
    loaded_file = getattr(sys.modules.get(parts[0]), "__file__", None)
    if not all(parts) or parts[0] in (*sys.builtin_module_names, "__main__"):
        return []
    if loaded_file and is_library_file(loaded_file):
        return []
    spec = importlib.machinery.PathFinder.find_spec(parts[0], _get_search_path(directory))
    if spec is None or not spec.has_location:
        # Editable installs have finders of their own. For a top-level name this imports nothing.
        with contextlib.suppress(ValueError):
            other_spec = importlib.util.find_spec(parts[0])
            spec = other_spec if spec is None or (other_spec and other_spec.has_location) else spec
    for count in range(1, len(parts) + 1):
        if spec is None:
            break
        if spec.has_location and spec.origin is not None and Path(spec.origin).is_file():
            if is_library_file(spec.origin):
                break
            modules.append(Module(".".join(parts[:count]), Path(spec.origin).absolute()))
        locations = list(spec.submodule_search_locations or ())
        spec = importlib.machinery.PathFinder.find_spec(parts[count], locations) if count < len(parts) else None
    return modules


def build_graph(roots: Iterable[Module], directory: Path) -> Graph:
    """Return `roots` and the user modules that they import at any depth, also inside functions.

    Args:
        roots: The modules to start from.
        directory: As for `locate_modules`.
    """
    graph, pending = Graph({}, {}), list(roots)
    locate = functools.cache(lambda name: locate_modules(name, directory))
    while pending:
        module = pending.pop()
        if module.file in graph.names:
            continue
        statements = _parse_imports(module.file.read_bytes()) if module.file.suffix == ".py" else _Imports((), (), ())
        package = module.name if module.file.stem == "__init__" else module.name.rpartition(".")[0]
        names = [package, *resolve_names(statements.names, package)]
        imported = [each for name in names for each in locate(name)]
        for prefix in statements.dynamic_prefixes:
            imported += _list_candidates(module, package, prefix, directory)
        files = (base / text for text in statements.file_literals for base in (module.file.parent, Path.cwd()))
        imported += [Module(file.stem, file.resolve()) for file in files if file.is_file()]
        graph.names[module.file], graph.edges[module.file] = module.name, {each.file for each in imported}
        pending += imported
    return graph


def resolve_names(names: Iterable[str], package: str) -> Iterator[str]:
    """Yield the absolute form of each of `names`, which are imported from inside `package`."""
    for name in names:
        with contextlib.suppress(ImportError):  # A relative import beyond the top-level package.
            yield importlib.util.resolve_name(name, package)


def _list_candidates(module: Module, package: str, prefix: str, directory: Path) -> list[Module]:
    """Return the modules that a computed name can mean: those in the package `prefix`, or else beside `module`."""
    root, package_parts = module.file.parent, package.split(".") if package else []
    if name := next(resolve_names([prefix], package), ""):
        package_parts = name.split(".")
        candidates = (Path(entry, *package_parts).absolute() for entry in _get_search_path(directory))
        located = [each.file.parent for each in locate_modules(name, directory) if each.name == name]
        root = next((each for each in (*located, *candidates) if each.is_dir()), None)
    if root is None or is_library_file(root):
        return []
    subpackages = (file.parent for file in root.glob("*/__init__.py"))
    files = root.rglob("*.py") if name else [*root.glob("*.py"), *(f for d in subpackages for f in d.rglob("*.py"))]
    names = {file: (*package_parts, *file.relative_to(root).with_suffix("").parts) for file in files if file.is_file()}
    return [Module(".".join(parts).removesuffix(".__init__"), file) for file, parts in sorted(names.items())]


class _Imports(NamedTuple):
    names: Sequence[str]
    """Dotted names, which may be relative, and may end in an attribute."""
    dynamic_prefixes: Sequence[str]
    """For each import of a computed name, the package that its literal prefix names, or an empty string."""
    file_literals: Sequence[str]
    """In a module with dynamic imports, the string literals that end in .py."""


@functools.lru_cache(4096)
def _parse_imports(source: bytes) -> _Imports:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # The import reports it, with the line.
        return _Imports((), (), ())
    literals = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    names, prefixes = [match[1] for match in map(_ENTRY_POINT.fullmatch, literals) if match], []
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = "." * node.level + (f"{node.module}." if node.module else "")
            names += [base + alias.name for alias in node.names]
        elif isinstance(node, ast.Call):
            function_name = getattr(node.func, "attr", getattr(node.func, "id", None))
            if function_name in ("import_module", "__import__", "run_module") and node.args:
                prefix = _get_literal_prefix(node.args[0])
                if isinstance(node.args[0], ast.Constant):
                    names.append(prefix)
                else:
                    prefixes.append(prefix.rpartition(".")[0])
            elif function_name in DYNAMIC_IMPORTERS:
                prefixes.append("")
    files = [text for text in literals if prefixes and re.fullmatch(r"[\w./ -]{1,255}\.py", text)]
    return _Imports(names, prefixes, files)


def _get_literal_prefix(node: ast.expr) -> str:
    if isinstance(node, ast.JoinedStr) and node.values:
        return _get_literal_prefix(node.values[0])
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _get_literal_prefix(node.left)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def evict_stale_modules(roots: Iterable[Module], directory: Path) -> None:
    """Make the next import of any module in the graph of `roots` execute the source as it is now.

    A module leaves `sys.modules` if its file may have changed since it was imported, if its name now resolves to
    another file, or if it imports a module that leaves. The parameters are those of `build_graph`.
    """
    graph, stale_files = build_graph(roots, directory), set()
    for file, name in graph.names.items():
        for imported in graph.edges[file]:
            _importers[imported].add(file)
        signature, previous = (file.stat().st_ctime_ns, hash_file(file)), _signatures.get(file)
        _signatures[file] = signature
        if signature != previous:
            _remove_stale_bytecode(file, signature[0])
        if not (loaded_file := getattr(sys.modules.get(name), "__file__", None)):
            continue
        if (loaded_path := Path(loaded_file).absolute()) != file and loaded_path.resolve() != file.resolve():
            stale_files.add(loaded_path)
        elif previous is None:
            # There is no record of when the user's program imported it.
            if signature[0] > _get_process_start_ns() or graph.edges[file] & _evicted_files:
                stale_files.add(file)
        elif signature != previous:
            stale_files.add(file)
    _evict_files({file for file in stale_files if not is_library_file(file)})


def _evict_files(files: set[Path]) -> None:
    pending = list(files)
    while pending:
        importers = _importers[pending.pop()] - files
        files |= importers
        pending += importers
    if not files:
        return
    _evicted_files.update(files)
    # Not getattr, which runs the hooks of lazy modules.
    loaded = {name: getattr(module, "__dict__", {}) for name, module in list(sys.modules.items())}
    imported = {name: each["__file__"] for name, each in loaded.items() if each.get("__spec__") and "__file__" in each}
    names = {name for name, file in imported.items() if file and Path(file).absolute() in files} - {"__main__"}
    prefixes = tuple(f"{name}." for name in names)
    for name in [name for name in loaded if name in names or name.startswith(prefixes)]:
        module, (parent, _, attribute) = sys.modules.pop(name), name.rpartition(".")
        # `from parent import attribute` would still find it there.
        if parent in sys.modules and parent not in names and loaded[parent].get(attribute) is module:
            del loaded[parent][attribute]


def _remove_stale_bytecode(file: Path, ctime_ns: int) -> None:
    """Python validates bytecode by the source's size and mtime in whole seconds, which an edit can leave equal."""
    with contextlib.suppress(OSError):
        if (bytecode := Path(importlib.util.cache_from_source(str(file)))).stat().st_mtime_ns <= ctime_ns:
            bytecode.unlink()


@functools.cache
def _get_process_start_ns() -> int:
    import psutil  # Env workers import this module, and never call this.

    # On Linux it derives from the boot time in whole seconds.
    return int((psutil.Process().create_time() - 1) * 1e9)
