"""No stored class changes without a migration. Run this file as a script to record today's shapes.

`shapes/format<n>.json` has every stored class's fields, each with a list of the types that it may hold. `roots`
names the class in each place of the store. The file of an earlier format is never written again.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal, get_args, get_origin

import pytest

import gapfit
from gapfit.core.workers import Resumable
from gapfit.graph.runs import Description
from gapfit.graph.stages import stage_graph
from gapfit.imputation import METHODS
from gapfit.publishing.registry import Registry
from gapfit.publishing.release import Release, TrainingRows
from gapfit.store import Manifest
from gapfit.store.migrations import FORMAT, MIGRATIONS, added, removed, renamed
from gapfit.store.shapes import alternatives, field_types, migrated

SHAPES = Path(__file__).with_name("shapes")
SEALS = {1: "ce8250bb5debe00b", 2: "70c4912960dad6ff", 3: "5ac2b57bf3b557e6"}


def roots():
    stages = stage_graph(gapfit.Study(formula="y ~ x", simulation={})).values()
    found = {stage.name.partition("/")[0]: resolve_name(stage.result) for stage in stages}
    found |= {"descriptions": Description, "models": Release, "rows": TrainingRows}
    return found | {"manifest": Manifest, "registry": Registry}


def checkpoints():
    """Only the code that wrote a checkpoint reads it, since its version is in the path. So none is migrated."""
    for entry in METHODS.values():
        if isinstance(entry, str):
            resolve_name(entry)
    return [kind for kind in Resumable.__subclasses__() if kind.__module__.startswith("gapfit.")]


def describe(kind, classes):
    """The types that `kind` allows, as text. Each class met on the way is added to `classes`."""
    found = []
    for member in alternatives(kind):
        origin, inner = get_origin(member), get_args(member)
        if origin is Literal:
            found += map(repr, inner)
        elif origin is dict:
            found += (f"{{{each}}}" for each in describe(inner[1], classes))
        elif origin in (list, tuple):
            found += (f"[{each}]" for item in inner if item is not ... for each in describe(item, classes))
        else:
            found.append(name := member.__name__)
            if (types := field_types(member)) is not None:
                assert classes.setdefault(name, member) is member, f"Migrations cannot tell two {name}s apart."
                for each in types.values():
                    describe(each, classes)
    return sorted(set(found))


def shapes(places, others=()):
    classes = {}
    for kind in (*places.values(), *others):
        describe(kind, classes)
    fields = {
        f"{name}.{field}": describe(each, {})
        for name, kind in classes.items()
        for field, each in field_types(kind).items()
    }
    open_ended = (name for name, kind in classes.items() if getattr(kind, "model_config", {}).get("extra") == "allow")
    fields |= {f"{name}.*": ["Any"] for name in open_ended}
    return dict(sorted(fields.items())) | {f"roots.{place}": [kind.__name__] for place, kind in places.items()}


def record(path):
    lines = (f" {json.dumps(key)}: {json.dumps(types)}" for key, types in shapes(roots(), checkpoints()).items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


class Stored(str):
    """Stands for any stored value of the type that it names."""


def fields_of(name, shape):
    return {key.partition(".")[2]: types for key, types in shape.items() if key.startswith(f"{name}.")}


def examples(name, shape):
    """JSON of one type, with `Stored` for its values. Between them, the examples take every branch of every union."""
    if name[0] in "[{":
        return [[each] if name[0] == "[" else {"key": each} for each in examples(name[1:-1], shape)]
    if not (fields := fields_of(name, shape)):
        return [None if name == "NoneType" else Stored(name)]
    choices = {field: [each for kind in types for each in examples(kind, shape)] for field, types in fields.items()}
    count = max(map(len, choices.values()))
    return [{field: each[i % len(each)] for field, each in choices.items()} for i in range(count)]


def misfits(value, allowed, shape, path):
    """Where a migrated example holds a type that today's shape does not allow."""
    if isinstance(value, Stored) or value is None:
        name = value or "NoneType"
        wider = {"str"} if name[0] == "'" else {"int": {"float"}, "NoneType": {"DataFrame"}}.get(name, set())
        return [] if {name, "Any", *wider} & set(allowed) else [f"{path} held {name}, but takes {allowed}"]
    if not isinstance(value, dict | list) or {"Any", "ndarray"} & set(allowed):
        return []  # a value that a migration supplied, or one that may be anything
    items = dict(enumerate(value)) if isinstance(value, list) else value
    inner = [name[1:-1] for name in allowed if name[0] == ("[" if isinstance(value, list) else "{")]
    readings = [dict.fromkeys(items, inner)] if inner else []
    readings += [fields for name in allowed if (fields := fields_of(name, shape))]
    faults = [
        [
            fault
            for key, item in items.items()
            for fault in misfits(item, types.get(key, types.get("*", [])), shape, f"{path}.{key}")
        ]
        for types in readings
    ]
    return min(faults, key=len, default=[f"{path} held a {type(value).__name__}, but takes {allowed}"])


def require_migration(old, written, places):
    today = shapes(places)
    for place, (name,) in fields_of("roots", old).items():
        for example in examples(name, old):
            value = migrated(example, places[place], written, name)
            if faults := misfits(value, today[f"roots.{place}"], today, name):
                raise ValueError(faults[0])


def test_todays_shapes_are_recorded():
    recorded = json.loads((SHAPES / f"format{FORMAT}.json").read_text())
    assert shapes(roots(), checkpoints()) == recorded, (
        "Add a line to gapfit/store/migrations.py, then run `python tests/store/test_shapes.py`."
    )


@pytest.mark.parametrize("written", range(1, FORMAT))
def test_every_earlier_shape_migrates_to_todays(written):
    text = (SHAPES / f"format{written}.json").read_text()
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == SEALS[written], "An earlier format cannot change."
    require_migration(json.loads(text), written, roots())


def test_every_migration_is_of_a_stored_class():
    stored = {key.partition(".")[0] for key in shapes(roots())}
    assert {name for steps in MIGRATIONS.values() for name in steps} <= stored


def outer(**fields):
    inner = dataclass(type("Inner", (), {"__annotations__": fields}))
    return {"place": dataclass(type("Outer", (), {"__annotations__": {"inner": dict[str, inner | None]}}))}


@pytest.mark.parametrize(
    ("fields", "fault", "step"),
    [
        ({"a": int, "b": str | None, "c": int}, "c is missing", added("c", 0)),
        ({"a": int, "c": str | None}, "b is unknown", renamed("b", "c")),
        ({"a": int}, "b is unknown", removed("b")),
        ({"a": int, "b": str}, "b held NoneType", lambda old: old | {"b": old["b"] or ""}),
        ({"a": list[int], "b": str | None}, "a held int", lambda old: old | {"a": [old["a"]]}),
    ],
)
def test_a_changed_shape_fails_until_it_has_a_migration(monkeypatch, fields, fault, step):
    old = shapes(outer(a=int, b=str | None))
    with pytest.raises(ValueError, match=fault):
        require_migration(old, 1, outer(**fields))
    monkeypatch.setitem(MIGRATIONS[1], "Inner", [step])
    require_migration(old, 1, outer(**fields))


if __name__ == "__main__":
    record(SHAPES / f"format{FORMAT}.json")
