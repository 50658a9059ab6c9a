"""How what an earlier gapfit stored is brought up to date as it is read. The files themselves never change.

To change a stored class, add a line to the last migration, then run `python tests/store/test_shapes.py`:

    "Check": [added("severity", "error")],
    "Scorer": [renamed("exposure", "offset"), removed("fences")],

The key is the class's name today. A step is any function from one object's stored fields to its new ones, as JSON
values. An object is migrated before those inside it.
"""

from collections.abc import Callable
from typing import Any

Step = Callable[[dict[str, Any]], dict[str, Any]]


def added(name: str, value: Any) -> Step:
    """A new field, with the JSON value that gives older objects their old behaviour. An empty table is None."""
    return lambda fields: {name: value} | fields


def renamed(old: str, new: str) -> Step:
    """A field that keeps its meaning under a new name."""
    return lambda fields: {new if name == old else name: value for name, value in fields.items()}


def removed(*names: str) -> Step:
    """Fields that nothing needs any more."""
    return lambda fields: {name: value for name, value in fields.items() if name not in names}


def _messages(fields: dict[str, Any], kind: str) -> list[str]:
    return [event["message"] for event in fields["events"] if event["kind"] == kind]


def _separated(fields: dict[str, Any]) -> dict[str, Any]:
    reasons = _messages(fields, "separation")
    return fields | {"separated": [term for term, why in fields["undetermined"].items() if why in reasons]}


def _downgrade(fields: dict[str, Any]) -> dict[str, Any]:
    reasons = _messages(fields, "incompatible")
    return fields | {"downgrade": {"inference": "biased", "reason": reasons[-1]} if reasons else None}


def _doubt(fields: dict[str, Any]) -> dict[str, Any]:
    return removed("failed_checks")(fields) | {"doubt": " ".join(fields["failed_checks"].values()) or None}


def _one_shard(fields: dict[str, Any]) -> dict[str, Any]:
    rows = {"frame": fields["frame"], "positions": None, "periods": fields["periods"]}
    return removed("frame", "periods")(fields) | {"shards": [{"size": None, "rows": rows}]}


MIGRATIONS: dict[int, dict[str, list[Step]]] = {
    # From format 1 to format 2.
    1: {
        "ColumnBaseline": [added("fences", []), added("strays", []), added("zero_is_usual", False)],
        "Check": [added("judged", True)],
        "Estimate": [_separated],
        "Event": [added("warns", False)],
        "Imputed": [_downgrade],
        "Part": [renamed("gaps", "blanks")],
        "Registry": [added("chosen", 0.0)],
        "Release": [_doubt, added("chance_loss", None), added("newest", None), added("newest_outcome", None)],
        "Scorer": [added("kind", "linear"), added("reading", None)],
    },
    # From format 2 to format 3.
    2: {
        "Fits": [
            added("fit", "ml"),
            added("has_intervals", True),
            *(added(name, None) for name in ("selection", "path", "path_estimates", "group_effects", "levels")),
        ],
        "Part": [added("mean", None)],
        "Pooled": [added("selection", None), added("path", None)],
        "Comparison": [added("predicts", None)],
        "Estimate": [added("random", None)],
        "Raw": [added("periods", None)],
        "Record": [added("period", None), added("provenance", None)],
        "Registry": [added("until", None)],
        "Release": [added("provenance", None)],
        "Scorer": [added("typical", {}), added("groups", None)],
    },
    # From format 3 to format 4.
    3: {
        "Estimate": [added("diverging", None)],
        "Pooled": [added("level", 0.95)],
        "Simulation": [added("level", 0.95)],
        "Comparison": [added("roc", None), added("by_variable", None), added("material", 0.0), added("level", 0.95)],
        "Design": [added("survey", None)],
        "Imputed": [added("shards", [])],
        "ModelSettings": [added("trials", None)],
        "Scorer": [added("offset_terms", []), added("where", None)],
        "Raw": [_one_shard, added("unfiltered", None), added("content", None)],
        "Release": [added("benchmark", None), added("unfiltered", None)],
    },
}

FORMAT = max(MIGRATIONS) + 1
"""The format that this gapfit writes."""
