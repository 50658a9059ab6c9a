"""Imports run one way, in the order that the architecture page gives."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "pipeline" / "gapfit"
TABLE = (ROOT / "docs" / "architecture.md").read_text().partition("| Layer | Modules |")[2].partition("\n\n")[0]
ORDER = re.findall(r"`([\w.]+)`", TABLE)


def entry(parts):
    """The table's name for a module: its own if it is listed, else its package's."""
    return ".".join(parts[:2]) if ".".join(parts[:2]) in ORDER else parts[0]


def imports():
    """Each entry, with those that it imports anywhere."""
    found = {}
    for path in PACKAGE.rglob("*.py"):
        imported = found.setdefault(entry(path.relative_to(PACKAGE).with_suffix("").parts), set())
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "gapfit":
                imported |= {entry([*node.module.split(".")[1:], alias.name]) for alias in node.names}
    del found["__init__"]
    return {owner: imported & found.keys() - {owner} for owner, imported in found.items()}


def test_imports_run_down_the_table():
    found = imports()
    assert sorted(ORDER) == sorted(found)
    upward = [(owner, other) for owner in ORDER for other in found[owner] if ORDER.index(other) < ORDER.index(owner)]
    assert upward == []
