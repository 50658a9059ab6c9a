"""A hash of the code that a program hands to gapfit: its own methods, families, fits and analysis."""

import ast
import inspect
import sys
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache, partial
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from gapfit.store.versions import digest


def source_version(*parts: Any) -> str | None:
    """A hash of the files that define some functions and classes, and of the values that are bound to them.

    Dataclasses, partial functions, methods and closures are searched. None if a part has no file, as in a notebook, or
    holds a value that cannot be compared between runs.
    """
    try:
        return digest(_describe(parts))
    except (OSError, SyntaxError, TypeError, ValueError, RecursionError):
        return None


def _describe(part: Any) -> Any:
    if part is None or isinstance(part, str | int | float):
        return part
    if isinstance(part, tuple | list | dict):
        return [_describe(item) for item in (part.items() if isinstance(part, dict) else part)]
    if isinstance(part, partial):
        return _describe((part.func, part.args, part.keywords))
    if inspect.ismethod(part):
        return _describe((part.__func__, part.__self__))
    if isinstance(part, type):
        return [_definition(base) for base in part.__mro__]
    if inspect.isfunction(part):
        return _definition(part), _describe([cell.cell_contents for cell in part.__closure__ or ()])
    if isinstance(part, BaseModel):  # its values are settings, which the stages declare
        return _describe(type(part))
    if is_dataclass(part):
        return _describe((type(part), vars(part)))
    if callable(part) and getattr(np, name := getattr(part, "__name__", ""), None) is part:  # such as np.mean
        return name
    raise TypeError(f"{part!r} cannot be hashed")


def _definition(part: Any) -> Any:
    if part is object or (part.__module__ != "builtins" and _is_ours_or_pythons(part.__module__ or "")):
        return part.__qualname__
    return part.__qualname__, _as_first_met(part), _files(part)


@cache
def _as_first_met(part: Any) -> str:
    """Keeps what is computed after a file is edited, but before it is imported again, apart from the new results."""
    inspect.getsource(part)  # fails for a class that `exec` made, whose module is not where it was written
    return _files(part)


def _files(part: Any) -> str:
    """A hash of the file of a definition, and of the files that it imports which are not installed libraries."""
    texts: dict[str, bytes] = {}
    waiting = [(inspect.getfile(part), getattr(inspect.getmodule(part), "__package__", None))]
    while waiting:
        path, package = waiting.pop()
        if path not in texts:
            texts[path] = Path(path).read_bytes()
            for name in _imports(texts[path]) if path.endswith(".py") else ():
                with suppress(ImportError, ValueError, AttributeError):  # a name in a module, or an optional import
                    name = resolve_name(name, package)
                    if _is_local(name.partition(".")[0]) and (spec := find_spec(name)) and spec.origin:
                        waiting.append((spec.origin, spec.parent))
    return digest(sorted(text.decode("latin-1") for text in texts.values()))


@cache
def _imports(text: bytes) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            names += [module, *(f"{module}{'.' * bool(node.module)}{alias.name}" for alias in node.names)]
    return names


def _is_ours_or_pythons(module: str) -> bool:
    return module.partition(".")[0] in {"gapfit", "dagster_gapfit", "pydantic", *sys.stdlib_module_names}


def _is_local(package: str) -> bool:
    spec = None if _is_ours_or_pythons(package) else find_spec(package)
    return spec is not None and not any(folder in str(spec) for folder in ("site-packages", "dist-packages"))
