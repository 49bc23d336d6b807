"""Digests of source code, so that cached results are never reused after the code has changed."""

import ast
import hashlib
import inspect
from collections.abc import Iterator
from functools import cache
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1]


@cache
def compute_source_digest(module_name: str, package_directory: Path = PACKAGE_DIRECTORY) -> str:
    """Hash a module and the modules of its package that it imports, directly or indirectly.

    Comments and formatting do not affect the digest.

    Args:
        module_name: The module's absolute name.
        package_directory: The directory of its top-level package.
    """
    digests: dict[str, str] = {}
    pending_names = [module_name]
    while pending_names:
        name = pending_names.pop()
        if name not in digests and (path := _find_source(name, package_directory)):
            digests[name], imported_names = _parse_source(path)
            pending_names += imported_names
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()


def compute_class_digest(network_class: type) -> str:
    """Hash the source of `network_class`. For a class outside this package, hash only its file."""
    if _find_source(network_class.__module__, PACKAGE_DIRECTORY):
        return compute_source_digest(network_class.__module__)
    try:
        return _parse_source(Path(inspect.getfile(network_class)))[0]
    except (OSError, TypeError):  # defined interactively, without a source file
        return network_class.__qualname__


def _find_source(module_name: str, package_directory: Path) -> Path | None:
    package_name, *parts = module_name.split(".")
    if package_name != package_directory.name:
        return None
    stem = package_directory.joinpath(*parts)
    return next((p for p in (stem.with_suffix(".py"), stem / "__init__.py") if p.is_file()), None)


@cache
def _parse_source(path: Path) -> tuple[str, tuple[str, ...]]:
    """Return the digest of the syntax tree of `path`, and the names that it imports."""
    tree = ast.parse(path.read_bytes())
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest(), tuple(_iter_imported_names(tree))


def _iter_imported_names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
