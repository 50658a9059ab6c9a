"""Apply a study's rules to each shard, and add up what they find."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gapfit.core.spill import Repeats
from gapfit.ingest import Raw
from gapfit.ingest.exemplars import exemplars
from gapfit.study import Study
from gapfit.validation.declared import declared_checks, rule_traits
from gapfit.validation.rules import Rule
from gapfit.validation.tally import Tally


@dataclass(frozen=True)
class Judged:
    """A rule of a check, with its tally. `found` is what Great Expectations said in every shard, if it was asked."""

    check: str
    rule: Rule
    tally: Tally
    found: bool | None = None

    @property
    def held(self) -> bool:
        """Whether the rows meet the rule."""
        if self.found is not None:
            return self.found
        return self.rule.test(self.tally) if self.rule.test else not self.tally.count

    @property
    def complaint(self) -> str:
        """What is wrong, if anything."""
        return "" if self.held else self.rule.complaint(self.tally)


def judge(
    raw: Raw, study: Study, source_rows: np.ndarray | None, *, great_expectations: bool
) -> tuple[list[Judged], pd.DataFrame]:
    """Every rule as it fares on the whole table, and some rows that show all the table's levels.

    Each shard is judged beside those rows, which are not counted, so that all shards meet the same rules. Great
    Expectations decides what one shard can show. Row counts, shares, levels and repeats are decided from the tallies.
    """
    others = [exemplars(raw, rule_traits(raw.frame, study)).frame] if raw.is_sharded else []
    subjects = [(name, check, subject) for name, check in declared_checks(study).items() for subject in check.makers]
    judged: dict[Any, Judged] = {}
    repeats: dict[Any, Repeats] = defaultdict(lambda: Repeats(len(raw.shards)))
    for rows in raw.each("checking"):
        frame = pd.concat([rows.frame, *others], ignore_index=True) if others else rows.frame
        frame.attrs = rows.frame.attrs
        places = rows.places if source_rows is None else source_rows[rows.places]
        own: dict[Any, Judged] = {}
        seen = Counter[Any]()
        for at, (name, check, subject) in enumerate(subjects):
            for rule in check.rules(subject, frame, study):
                seen[kind := (at, rule.expectation, repr(rule.arguments))] += 1
                picked = places[:0] if rule.picked is None else np.flatnonzero(rule.picked[: len(places)])
                own[key := (*kind, seen[kind])] = Judged(name, rule, Tally.of(places, picked, rule.values, rule.keeps))
                if rule.unique is not None:
                    repeats[key].add(rule.unique.iloc[: len(places)], places)
        if great_expectations:
            own |= _expected(frame, study, {key: each for key, each in own.items() if not (others and each.rule.test)})
        for key, each in own.items():
            before = judged.get(key, replace(each, tally=Tally()))
            rule = replace(before.rule, picked=None, values=None, unique=None, views={})  # lets go of the rows
            judged[key] = Judged(each.check, rule, before.tally + each.tally, before.found and each.found)
    for key, values in repeats.items():
        found = (Tally.of(np.sort(positions), np.arange(len(positions))) for positions in values.found())
        judged[key] = replace(judged[key], tally=sum(found, Tally()))
    return [judged[key] for key in sorted(judged, key=lambda key: key[0])], others[0] if others else raw.frame


def as_suite(study: Study, judged: Iterable[Judged]) -> dict[str, Any]:
    """Rules as a Great Expectations suite."""
    items = [
        {"type": each.rule.expectation, "kwargs": each.rule.arguments, "meta": {"check": each.check}} for each in judged
    ]
    return {"name": study.name, "expectations": items}


def _expected(frame: pd.DataFrame, study: Study, judged: dict[Any, Judged]) -> dict[Any, Judged]:
    """The rules with what Great Expectations says of them, given the frame and their views. No column is copied."""
    from gapfit.validation.gx import run_suite

    if not judged:
        return {}
    views = {
        name: getattr(values, "array", values) for each in judged.values() for name, values in each.rule.views.items()
    }
    named = {each.rule.arguments.get("column") for each in judged.values()}  # some expectations copy all that they get
    columns = {name: series.array for name, series in frame.items() if name in named}
    batch = pd.DataFrame(columns | views, pd.RangeIndex(len(frame)), copy=False)
    findings = run_suite(batch, as_suite(study, judged.values()), "BOOLEAN_ONLY", np.arange(len(frame)))
    return {key: replace(each, found=found.passed) for (key, each), found in zip(judged.items(), findings, strict=True)}
