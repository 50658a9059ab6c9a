"""A first study file for a table, with each guess explained."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gapfit.core.addresses import public
from gapfit.core.dtypes import TEXT
from gapfit.core.spill import Repeats
from gapfit.errors import DataError
from gapfit.expressions import quote
from gapfit.ingest.raw import stacked
from gapfit.ingest.reading import UnreadableColumn, yaml_text
from gapfit.ingest.sources import origin
from gapfit.ingest.training import TypedTable, read_columns
from gapfit.study import ColumnSettings, Source, Study
from gapfit.table import looks_like_identifier

_OUTCOME = re.compile(
    r"(is )?(y|target|outcome|label|response|bad|default(ed)?|churn(ed)?|fraud|lapsed?|event)( flag)?"
)
_COUNT = re.compile(r"(num|n|number of) ?claims?|claims?( (count|nb|n|num))?|frequency")
_AMOUNT = re.compile(r"claims? ?(cst|cost|amount|size|paid)\d*|loss(es)?( amount)?|severity")
_KEY = re.compile(r"(.* )?(id|key|uuid|policy|account|contract)( (no|nr|num|number))?|idpol|rownames?")
_EXPOSURE = re.compile(r"(.* )?(exposure|expo)( .*)?|(policy|person) years")
_MOST_LEVELS = 50
_FEW_LEVELS = 8
_ROWS = Study.model_fields["shard_rows"].default
_ROUNDS = 4  # a column's stray words can hide its infinities, and those its sentinels


@dataclass(frozen=True)
class _Survey:
    """A table, once its faults have been settled in the likeliest way. `frame` is a sample, if it is long."""

    table: TypedTable
    frame: pd.DataFrame
    source: dict[str, str]
    columns: dict[str, dict[str, Any]]
    doubts: dict[str, list[UnreadableColumn]]
    unreadable: set[str]


def draft_study(path: str | os.PathLike[str], study_folder: str | os.PathLike[str]) -> str:
    """The text of a commented study file, to be saved in `study_folder`, for the table at `path`."""
    place = os.fspath(path)
    try:
        found = _settled(place, {})
    except UnreadableColumn as fault:  # of the file's layout, since those of single columns are collected
        found = _settled(place, fault.source)
    usable = found.frame.drop(columns=list(found.unreadable))
    key, total = _key(usable, found.table), sum(found.table.sizes)
    rows = f"{total:,} rows" if len(usable) == total else f"a random {len(usable):,} of {total:,} rows"
    unfit = dict.fromkeys(found.unreadable, "cannot be read; see under columns")
    unfit |= {name: why for name, values in usable.items() if name != key and (why := _unfit(values))}
    candidates = [name for name in usable if name != key and name not in unfit]
    if not candidates:
        raise DataError(
            f"No column of {Path(public(place)).name} could be an outcome: all are empty, constant or free text."
        )
    outcome, why_outcome = _outcome(usable[candidates])
    family, why_family = _family(outcome, usable[outcome])
    candidates.remove(outcome)
    exposure = _exposure(usable[candidates]) if family in ("poisson", "tweedie") else None
    if _is_claims(outcome):
        unfit |= {name: "is known only once the outcome is" for name in candidates if _is_claims(name)}
    predictors = [name for name in candidates if name not in unfit and name != exposure]

    stem = origin(Source(path=place)).rstrip("/").rpartition("/")[2].partition(".")[0]
    local = place if "://" in place else Path(place).resolve().as_posix()
    with suppress(ValueError):  # on Windows, no path leads from one drive to another
        local = local if "://" in place else Path(os.path.relpath(local, Path(study_folder).resolve())).as_posix()
    formula = f"{quote(outcome)} ~ {' + '.join(map(quote, predictors)) or '1'}"
    lines = [
        _comment(f"Drafted from {rows}. Everything below is a guess: check it before you rely on it."),
        f"name: {yaml_text(re.sub(r'[^A-Za-z0-9_]', '_', stem)[:64] or 'study')}",
        *([_comment("CHECK: the file seems to have no header. Give it names.")] * ("header" in found.source)),
        *_source_lines(local, found.source),
        "",
        _comment(f"The outcome is taken to be {outcome}, {why_outcome}."),
        *(_comment(f"Left out: {name} {why}.") for name, why in sorted(unfit.items())),
        f"formula: {yaml_text(formula)}",
        f"family: {family}  {_comment(why_family)}",
        *([f"key: {yaml_text(key)}  # different in every row"] if key else []),
        *([f"exposure: {yaml_text(exposure)}  # positive in every row"] if exposure else []),
        "",
        "# Add min, max, max_missing, missing_codes or levels (the first is the reference) to any column.",
        "columns:",
        *(line for name in found.frame for line in _column_lines(name, found, name in (outcome, *predictors))),
        "",
        "# Ways of handling the missing values, fitted side by side.",
        "variants:",
        "  listwise: {}  # complete rows only",
        "  informative: {}  # a blank is evidence: for prediction",
        "  mean: {}",
        "  chained: {m: 20}  # multiple imputation: for inference",
    ]
    return "\n".join(lines) + "\n"


def _settled(place: str, source: dict[str, str]) -> _Survey:
    columns: dict[str, dict[str, Any]] = {}
    doubts: dict[str, list[UnreadableColumn]] = {}
    for rounds_left in reversed(range(_ROUNDS)):
        declared = {name: ColumnSettings.parse(settings) for name, settings in columns.items()}
        table = read_columns(Source.parse({"path": place, **source}, "source"), declared, None, None, None, _ROWS)
        found = table.builder
        for name, fault in found.faults.items():
            if str(fault) not in map(str, doubts.setdefault(name, [])):
                doubts[name].append(fault)
        if not rounds_left or not any(fault.column or fault.source for fault in found.faults.values()):
            break
        for name, fault in found.faults.items():
            source = fault.source | source
            columns[name] = columns.get(name, {}) | fault.column
    return _Survey(table, _sample(table), source, columns, doubts, set(found.faults))


def _sample(table: TypedTable) -> pd.DataFrame:
    if (total := sum(table.sizes)) <= _ROWS:
        return table.rows(0).frame
    drawn = np.random.default_rng(0).choice(total, _ROWS, replace=False)
    chunks = map(table.rows, range(len(table.sizes)))
    return stacked([rows.take(np.flatnonzero(np.isin(rows.places, drawn))) for rows in chunks]).frame


def _words(name: str) -> str:
    """loanId, LOAN_ID and "Loan id" alike, as lower-case words."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name))).lower()


def _is_claims(name: str) -> bool:
    return bool(_COUNT.fullmatch(_words(name)) or _AMOUNT.fullmatch(_words(name)))


def _is_unique(name: str, table: TypedTable) -> bool:
    repeats = Repeats(len(table.sizes))
    for values in table.chunks(name):
        if values.hasnans:
            return False
        repeats.add(values, np.arange(len(values)))
    return not any(map(len, repeats.found()))


def _key(frame: pd.DataFrame, table: TypedTable) -> str | None:
    """A column in which each row of the whole table has a value of its own."""
    unique = [
        name
        for name, values in frame.items()
        if values.dtype.kind in "iO" and len(values) > 1 and values.is_unique and _is_unique(name, table)
    ]
    named = (name for name in unique if _KEY.fullmatch(_words(name)))
    counted = (
        name for name in unique[:1] if frame[name].dtype.kind == "i" and (frame[name] - frame.index).nunique() == 1
    )
    return (
        next(named, None) or next((name for name in unique if frame[name].dtype == TEXT), None) or next(counted, None)
    )


def _unfit(values: pd.Series) -> str | None:
    """Why a column would be of no use in a first model."""
    distinct = values.nunique()
    if distinct < 2:
        return "has one value" if distinct else "is empty"
    if values.dtype.kind == "M":
        return "is a date"
    if values.dtype.kind == "O" and (values.dtype == TEXT or distinct > _MOST_LEVELS):
        return f"has {distinct:,} different values"
    if looks_like_identifier(values) or (distinct > _MOST_LEVELS and _KEY.fullmatch(_words(str(values.name)))):
        return "looks like an identifier"
    return None


def _outcome(frame: pd.DataFrame) -> tuple[str, str]:
    for pattern in (_OUTCOME, _COUNT, _AMOUNT):
        for name in frame:
            if pattern.fullmatch(_words(name)):
                return name, "by its name"
    for name in (frame.columns[-1], frame.columns[0]):
        if frame[name].nunique() == 2 and not frame[name].hasnans:
            return name, "which has two values and stands at one end of the table"
    numbers = frame.select_dtypes("number").columns
    return (numbers[-1], "the last numeric column") if len(numbers) else (frame.columns[-1], "the last column")


def _family(name: str, values: pd.Series) -> tuple[str, str]:
    seen = values.dropna()
    if values.dtype.kind not in "if":
        return ("binomial", "two values") if seen.nunique() == 2 else ("multinomial", "several categories")
    if seen.isin([0, 1]).all():
        return "binomial", "0 or 1"
    if (
        seen.min() >= 0
        and (seen % 1 == 0).all()
        and (_COUNT.fullmatch(_words(name)) or (seen.min() == seen.median() == 0 and seen.max() < 50))
    ):
        return "poisson", "counts"
    if seen.min() == 0 and (seen == 0).mean() > 0.25:
        return "tweedie", "many zeros, and otherwise positive"
    if seen.min() > 0 and _AMOUNT.fullmatch(_words(name)):
        return "gamma", "positive amounts"
    return "gaussian", "numbers"


def _exposure(frame: pd.DataFrame) -> str | None:
    named = (name for name in frame.select_dtypes("number") if _EXPOSURE.fullmatch(_words(name)))
    return next((name for name in named if (frame[name] > 0).all()), None)


def _column_lines(name: str, found: _Survey, in_model: bool) -> list[str]:
    """A column's entry under `columns`, below whatever had to be assumed to read it."""
    values, settings = found.frame[name], found.columns.get(name, {})
    lines = [f"  {_comment(line)}" for doubt in found.doubts.get(name, ()) for line in doubt.recorded.splitlines()]
    if lines and name not in found.unreadable:
        lines.append(f"  # CHECK: this draft assumes {yaml_text(settings or found.source)}.")
    if not (in_model or settings) or name in found.unreadable:
        return lines
    numeric = values.dtype.kind in "ifb"
    notes = [f"{values.isna().mean():.1%} missing"] if values.hasnans else []
    if values.dtype.kind == "O":
        distinct = sorted(values.dropna().unique())
        notes.append(", ".join(distinct) if len(distinct) <= _FEW_LEVELS else f"{len(distinct):,} levels")
    elif values.dtype.kind in "if":
        notes.append(f"{values.min():,.6g} to {values.max():,.6g}")
        if 2 < values.nunique() <= _FEW_LEVELS and (values.dropna() % 1 == 0).all():
            notes.append("if these are codes, use type: categorical or ordered")
    guessed = {"type": "numeric" if numeric else "categorical"} if in_model and values.dtype.kind != "b" else {}
    return [*lines, f"  {yaml_text(name)}: {yaml_text(guessed | settings)}  {_comment('; '.join(notes))}".rstrip(" #")]


def _source_lines(place: str, options: Mapping[str, str]) -> list[str]:
    """The `source` key. Without its query a URL may name other data, so the user must complete that line."""
    line = f"source: {yaml_text({'path': public(place), **options} if options else public(place))}"
    if public(place) == place:
        return [line]
    return [_comment("CHECK: gapfit never writes down a URL's query or user part. Add it, and uncomment:"), f"# {line}"]


def _comment(text: str) -> str:
    """A comment that the text in it cannot break out of."""
    return "# " + "".join(character if character.isprintable() else " " for character in text)
