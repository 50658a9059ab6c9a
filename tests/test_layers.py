"""Imports run one way, in the order that the architecture page gives."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "pipeline" / "gapfit"


def imports():
    """Each top-level module of gapfit, with those that it imports anywhere."""
    found = {}
    for path in PACKAGE.rglob("*.py"):
        owner = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        found.setdefault(owner, set())
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "gapfit":
                found[owner] |= set(node.module.split(".")[1:2] or [alias.name for alias in node.names])
    del found["__init__"]
    return {owner: imported & found.keys() - {owner} for owner, imported in found.items()}


def test_imports_run_down_the_table():
    table = (ROOT / "docs" / "architecture.md").read_text().partition("| Layer | Modules |")[2].partition("\n\n")[0]
    order, found = re.findall(r"`(\w+)`", table), imports()
    assert sorted(order) == sorted(found)
    upward = [(owner, other) for owner in order for other in found[owner] if order.index(other) < order.index(owner)]
    assert upward == []
