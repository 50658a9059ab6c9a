"""Hashes of code and settings, from which every version is made."""

import hashlib
import json
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

_LIBRARIES = (
    "gapfit", "numpy", "scipy", "pandas", "pyarrow", "numba", "statsmodels", "scikit-learn", "formulaic",
    "great-expectations",
)  # fmt: skip
_EITHER = ("xgboost", "xgboost-cpu")  # which one is installed depends on the platform


def digest(*values: Any) -> str:
    """A short hash of JSON values. The order of a mapping's keys does not count."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


@cache
def library_versions() -> dict[str, str]:
    """The versions of the libraries that can move a number."""
    versions = {name: version(name) for name in _LIBRARIES}
    for name in _EITHER:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


@cache
def code_version() -> str:
    """A hash of all of gapfit's source and of its libraries' versions.

    Stages share most of their code, and recomputing too much costs less than reusing a stale result.
    """
    package = Path(__file__).parents[1]
    sources = (path for path in sorted(package.rglob("*.*")) if path.is_file() and "__pycache__" not in path.parts)
    hashes = {path.relative_to(package).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in sources}
    return digest(hashes, library_versions())
