"""gapfit uses only what Dagster marks as `@public`, so that a minor release of Dagster cannot break it."""

import ast
import inspect
import re
from pathlib import Path

import dagster as dg
import pytest
from dagster._annotations import is_public

import dagster_gapfit

ROOTS = (Path(dagster_gapfit.__file__).parent, Path(__file__).parents[2] / "examples")
# A value's class is known from its annotation or, failing that, from what it is called.
CALLED = {
    "instance": dg.DagsterInstance,
    "dagster_run": dg.DagsterRun,
    "run_record": dg.RunRecord,
    "definitions": dg.Definitions,
    "assets_def": dg.AssetsDefinition,
    "repository_def": dg.RepositoryDefinition,
    "spec": dg.AssetSpec,
    "asset_key": dg.AssetKey,
}
# These lack the marker. Dagster's own warnings say to use the first two, and its class's docstring lists the third.
ADVISED = {"AssetExecutionContext.run", "Definitions.resolve_job_def", "ComponentLoadContext.path"}


def private_names(source):
    """What some source takes from Dagster that is neither exported, marked as public, nor a record's field."""
    found = set(re.findall(r"dagster\._[\w.]+|dagster_meta|from dagster[. ]\S*", source))
    tree = ast.parse(source)
    for scope in (tree, *(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))):
        classes = dict(CALLED)
        for node in ast.walk(scope) if scope is not tree else ():
            name = getattr(node, "arg", None) or getattr(getattr(node, "target", None), "id", None)
            if getattr(node, "annotation", None) and (text := re.match(r"dg\.(\w+)", ast.unparse(node.annotation))):
                classes[name] = getattr(dg, text[1])
        for node in (node for node in ast.walk(scope) if isinstance(node, ast.Attribute)):
            owner = ast.unparse(node.value)
            if owner == "dg":
                # An export of later releases is no private name, if the source asks whether it is there.
                is_export = hasattr(dg, node.attr) or f'hasattr(dg, "{node.attr}")' in source
                found |= set() if node.attr[0] != "_" and is_export else {f"dg.{node.attr}"}
            elif kind := getattr(dg, owner[3:], None) if owner.startswith("dg.") else classes.get(owner.split(".")[-1]):
                member = inspect.getattr_static(kind, node.attr, None)
                is_code = inspect.isfunction(member) or isinstance(member, property | staticmethod | classmethod)
                is_field = node.attr in getattr(kind, "_fields", ())
                if re.match("_[a-z]", node.attr) or (is_code and not is_field and not is_public(member)):
                    found.add(f"{kind.__name__}.{node.attr}")
    return found - ADVISED


def test_only_public_names_are_used():
    found = {path.name: private_names(path.read_text()) for root in ROOTS for path in root.rglob("*.py")}
    assert len(found) > 30 and not {name: private for name, private in found.items() if private}


@pytest.mark.parametrize(
    "source",
    [
        "context.instance.get_records_for_run(run_id)",
        "instance.report_run_failed(run)",
        "def f(context: dg.InputContext): context.instance",
        "settings = 'module: dagster._core.storage.noop_compute_log_manager'",
        "getattr(record, 'dagster_meta')",
        "dg.AssetKey.from_user_string(text)",
        "dg.not_in_this_release()",
    ],
)
def test_a_private_name_would_be_found(source):
    assert len(private_names(source)) == 1
