"""What `gapfit history`, `explain` and `diff` say, as titled tables."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from gapfit.core import formats
from gapfit.design.learning import FILLED
from gapfit.errors import StudyError, suggestion
from gapfit.ingest.sources.provenance import Provenance
from gapfit.publishing.baseline import ColumnBaseline
from gapfit.publishing.challenger import CHOSEN
from gapfit.publishing.model import Model
from gapfit.publishing.registry import Registry

Tables = dict[str, pd.DataFrame]


def history(registry: Registry) -> pd.DataFrame:
    """A row for each decision, oldest first. It has `period` if the study has any."""
    rows = [
        (_moment(r.time), r.period, r.version, r.action, r.champion or "none", _short(r.provenance), r.reason)
        for r in registry.history
    ]
    table = pd.DataFrame(rows, columns=["time (UTC)", "period", "version", "action", "champion", "data", "why"])
    return table if table["period"].notna().any() else table.drop(columns="period")


def sources(registry: Registry) -> dict[Provenance, None]:
    """Each source that the history names, oldest first."""
    return dict.fromkeys(record.provenance for record in registry.history if record.provenance)


def _short(provenance: Provenance | None) -> str:
    return provenance.sha256[:8] if provenance else ""


def explain(model: Model, term: str | None = None, variant: str | None = None) -> Tables:
    """Trace a model, or the terms that have a name or come from a column, to their data, settings, code and run."""
    manifest, variant = model.manifest, model.scorer(variant).variant
    terms = model.terms(variant)
    columns = model.release.census.columns
    if term is not None:
        choices = {*terms["term"], *columns}
        named = terms[terms["term"] == term]
        terms = named if len(named) else terms[[term in names for names in terms["source_columns"]]]
        if terms.empty:
            raise StudyError(f"{model.version} has no term or column {term!r}. {suggestion(term, sorted(choices))}")
    sources = [name for name in columns if any(name in names for names in terms["source_columns"])]
    stages = ("raw", "profile", "validated", "design", f"imputed/{variant}", f"fits/{variant}", "comparison")
    settings = _flat(manifest.settings | {"variants": {variant: manifest.settings["variants"][variant]}})
    if terms["estimate"].isna().all() and not model.scorer(variant).is_linear:
        terms = terms[["term", "source_columns"]]
    return {
        f"Model {model.version}": _pairs(_facts(model, variant), "what", "value"),
        f"Terms of {variant}": terms.assign(source_columns=terms["source_columns"].map(", ".join)),
        "Source columns in training": pd.DataFrame(
            [
                (name, columns[name].holes, formats.percent(columns[name].missing), columns[name].mean)
                for name in sources
            ],
            columns=["column", "holes", "missing", "mean"],
        ),
        "Made from": _pairs({stage: manifest.inputs[stage] for stage in stages}, "stage", "version"),
        "Settings": _pairs(settings, "key", "value"),
        "Libraries": _pairs(manifest.libraries, "library", "version"),
    }


def diff(a: Model, b: Model) -> Tables:
    """What changed from one version to another. A table is empty where nothing did."""

    def changed(what: str, describe: Callable[[Model], dict[str, str]]) -> pd.DataFrame:
        before, after = describe(a), describe(b)
        rows = [(key, before.get(key, ""), after.get(key, "")) for key in before | after]
        return pd.DataFrame([row for row in rows if row[1] != row[2]], columns=[what, a.version, b.version])

    def by_column(figure: Callable[[ColumnBaseline], str]) -> pd.DataFrame:
        return changed("column", lambda model: {name: figure(c) for name, c in model.release.census.columns.items()})

    return {
        "Data and model": changed("what", lambda model: _facts(model, model.release.default)),
        "Missing shares": by_column(lambda column: formats.percent(column.missing)),
        "Means": by_column(lambda column: formats.number(column.mean)),
        "Settings": changed("key", lambda model: _flat(model.manifest.settings)),
        "Libraries": changed("library", lambda model: model.manifest.libraries),
        "Coefficients": _coefficient_changes(a, b),
    }


def previous(registry: Registry, version: str) -> str:
    """The version to compare one with: the champion that it met or replaced."""
    champions = [None, *(record.champion for record in registry.history)]
    for record, before in reversed(list(zip(registry.history, champions, strict=False))):
        if record.version == version and before not in (None, version):
            return str(before)
    raise StudyError(f"No champion came before {version}, so name two versions to compare.")


def _coefficient_changes(a: Model, b: Model) -> pd.DataFrame:
    if not (a.scorer().terms and b.scorer().terms):  # one of them has none to compare
        return pd.DataFrame()
    before, after = (terms.set_index(terms["term"].str.replace(FILLED, "")) for terms in (a.terms(), b.terms()))
    table = pd.concat([before["estimate"], after["estimate"]], axis=1, keys=["before", "after"])
    table["change"] = table["after"] - table["before"]
    table["in standard errors"] = (table["change"] / before["std_error"]).round(1) + 0.0
    table = table[table["before"].fillna(float("inf")) != table["after"].fillna(float("inf"))]
    return table.rename(columns={"before": a.version, "after": b.version}).reset_index()


def _facts(model: Model, variant: str) -> dict[str, str]:
    release, manifest = model.release, model.manifest
    read = release.provenance
    facts = {
        "variant": variant,
        "kind of model": release.scorers[variant].kind,
        "source": read.address if read else release.origin,
        **({f"SHA-256 of its {read.of}": read.sha256} if read else {}),
        "source version": manifest.inputs["raw"],
        "hash of the training rows": release.data,
        "rows": f"{release.census.n_rows:,}",
        "code": manifest.code,
        "run": str(manifest.run),
        "trained (UTC)": _moment(manifest.created),
    }
    if loss := release.losses.get(variant):
        name = release.loss_name.replace("_", " ")
        facts[f"held-out {name}"] = f"{formats.number(loss.value)} ({formats.number(loss.std_error, 2)})"
    return facts | ({"doubt": release.doubt} if release.doubt else {})


def _flat(settings: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Dotted key to value, for the settings that have one."""
    flat: dict[str, str] = {}
    for key, value in settings.items():
        if prefix + key == CHOSEN:  # it repeats some of the others
            continue
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        elif value not in (None, []):
            flat[f"{prefix}{key}"] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return flat


def _pairs(values: Mapping[str, str], *headings: str) -> pd.DataFrame:
    return pd.DataFrame(list(values.items()), columns=list(headings))


def _moment(stamp: str) -> str:
    return stamp[:16].replace("T", " ")
