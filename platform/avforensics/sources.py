"""The source code behind a result, found by following imports, so that no dependency can be forgotten."""

import ast
import hashlib
import importlib.util
import site
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from functools import cache
from pathlib import Path

PACKAGE, KERNELS = "avforensics", "avforensics_kernels"
# These move data, report on it or name it, and change no number. Whatever is not listed counts.
INERT = (
    "config",
    "console",
    "errors",
    "formats",
    "keys",
    "outputs",
    "report",
    "run_folder",
    "sources",
    "storage",
    "threads",
)
WEIGHT_SUFFIXES = (".safetensors", ".onnx", ".npz", ".npy")  # of files that ship beside a module
INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


@cache
def code_key(module: str) -> str:
    """A digest of the module and all that it uses. Comments, docstrings and layout do not count."""
    if not (files := used_by(module)):
        return uuid.uuid4().hex  # defined in a notebook: no other process may take its results
    return hashlib.sha256(repr(sorted(map(file_key, files))).encode()).hexdigest()


@cache
def used_by(module: str) -> set[Path]:
    """The files of a module and of what it imports, at any depth. Installed libraries are left out."""
    home, found, seen, waiting = module.partition(".")[0], set[Path](), {module}, [module]
    while waiting:
        if (file := _file_of(name := waiting.pop())) is None:
            continue
        found.add(file)
        if name.startswith(f"{PACKAGE}."):
            found.update(path for path in file.parent.iterdir() if path.suffix in WEIGHT_SUFFIXES)
        if name == KERNELS:  # it imports a back end's modules by name
            found.update(file.parent.rglob("*.py"))
        fresh = {other for other in _imports(name, file) if other not in seen and _counts(other, home)}
        seen |= fresh
        waiting += fresh
    return found


@cache
def file_key(file: Path) -> str:
    content = _parse(file)[0] if file.suffix == ".py" else file.read_bytes()
    return hashlib.sha256(content).hexdigest()


def _counts(module: str, home: str) -> bool:
    top, _, rest = module.partition(".")
    if top == PACKAGE:
        return rest.partition(".")[0] not in ("", *INERT)
    file = _file_of(top)
    return top in (home, KERNELS) or not (file and any(map(file.is_relative_to, INSTALLED)))


@cache
def _file_of(module: str) -> Path | None:
    """Without importing it."""
    if loaded := vars(sys.modules.get(module, object)).get("__file__"):
        return Path(loaded) if loaded.endswith(".py") and Path(loaded).is_file() else None
    top, *parts = module.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    candidates = [Path(spec.origin)] if spec and spec.origin and not parts else []
    for folder in (spec and parts and spec.submodule_search_locations) or ():
        candidates += [Path(folder, *parts, "__init__.py"), Path(folder, *parts).with_suffix(".py")]
    return next((file for file in candidates if file.suffix == ".py" and file.is_file()), None)


def _imports(module: str, file: Path) -> Iterator[str]:
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    for node in _parse(file)[1]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif package or not node.level:
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield inner if _file_of(inner := f"{source}.{alias.name}") else source


@cache
def _parse(file: Path) -> tuple[bytes, list[ast.Import | ast.ImportFrom]]:
    """The code without its prose, and its imports, those inside functions included."""
    tree, imports = ast.parse(file.read_bytes()), []
    statements: list[ast.AST] = [tree]
    for node in statements:
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports.append(node)
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            statements += getattr(node, block, ())
    return ast.dump(tree).encode(), imports
