"""An analysis as it is printed: one variant's table in the manner of statsmodels, as text or HTML."""

import textwrap
from dataclasses import dataclass
from html import escape

import pandas as pd

from gapfit.core import formats
from gapfit.fitting import Fits
from gapfit.models import Family
from gapfit.pooling.pooled import Pooled
from gapfit.study import Study

_STATISTICS = {"r_squared": "R-squared", "loglik": "Log-likelihood", "aic": "AIC", "bic": "BIC"}
_NOTES_WIDTH = 100


@dataclass(frozen=True, repr=False)
class Summary:
    """A title, some facts, a table of text and the notes on it. The numbers themselves are in `tidy()`."""

    title: str
    facts: dict[str, str]
    table: pd.DataFrame
    notes: tuple[str, ...] = ()

    def as_text(self) -> str:
        """In columns of fixed width."""
        header, *rows = self.table.to_string().splitlines() if len(self.table) else ["No term has an estimate."]
        facts = [f"{name + ':':<17}{value}" for name, value in self.facts.items()]
        left, right = facts[: (len(facts) + 1) // 2], [*facts[(len(facts) + 1) // 2 :], ""]
        lines = [f"{a:<{max(map(len, left)) + 4}}{b}".rstrip() for a, b in zip(left, right, strict=False)]
        across = max(map(len, (header, *lines)))
        notes = [textwrap.fill(note, max(across, _NOTES_WIDTH)) for note in self.notes]
        top = [self.title, "=" * across, *lines, *["=" * across] * bool(lines)]
        return "\n".join([*top, header, "-" * across, *(row.rstrip() for row in rows), "=" * across, *notes])

    def as_html(self) -> str:
        """As a fragment of a page."""
        facts = " · ".join(f"{escape(name)}: <b>{escape(value)}</b>" for name, value in self.facts.items())
        notes = "".join(f"<p><small>{escape(note)}</small></p>" for note in self.notes)
        with pd.option_context("display.max_colwidth", None):
            table = self.table.to_html()
        # The classes keep Jupyter from reading the text between two dollar signs as TeX.
        opening = '<div class="tex2jax_ignore mathjax_ignore">'
        return f"{opening}<p><b>{escape(self.title)}</b></p>{f'<p>{facts}</p>' if facts else ''}{table}{notes}</div>"

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


def summarize(study: Study, family: Family, fits: Fits, pooled: Pooled) -> Summary:
    """One variant's fit and coefficients. A column that no term has a figure for is left out."""
    own = pooled.coefficients[pooled.coefficients["variant"] == fits.variant]
    fit, m = pooled.fits.set_index("variant").loc[fits.variant], len(fits.estimates)
    inference = "sensitivity analysis" if fits.shifted else fits.inference.replace("_", " ")
    facts = {
        "Family": study.family + (f", {family.link} link" if family.links else "")
        if not study.analysis
        else "your own",
        "Variant": fits.variant,
        "Inference": inference if fits.has_intervals else "prediction only",
        "Rows": f"{fit['n_rows']:,}",
        **({"Imputations": f"{m:,}"} if m > 1 else {}),
        **{role.capitalize(): name for role, name in study.roles.items() if role != "key"},
        **{title: _number(fit[name], 5) for name, title in _STATISTICS.items() if pd.notna(fit.get(name))},
    }
    is_t, tail = bool((own["df"] < float("inf")).any()), (1 - pooled.level) / 2
    statistic = "t" if is_t else "z"
    columns = {
        "coef": own["estimate"].map(_number),
        "std err": own["std_error"].map(_number),
        statistic: (own["estimate"] / own["std_error"]).where(own["p_value"].notna()).map(lambda t: _fixed(t, 2)),
        "df": own["df"].where(own["df"] < float("inf")).map(lambda df: _fixed(df, 1 if df < 1000 else 0)),
        f"P>|{statistic}|": own["p_value"].map(lambda p: "" if pd.isna(p) else formats.p_value(p)),
        f"[{tail:.10g}": own["conf_low"].map(_number),
        f"{1 - tail:.10g}]": own["conf_high"].map(_number),
        "fmi": own["fmi"].map(lambda fmi: _fixed(fmi, 2)),
        pooled.ratio or "ratio": own["ratio"].where(own["term"].str.split(": ").str[-1] != "Intercept").map(_number),
    }
    table = pd.DataFrame({name: cells for name, cells in columns.items() if (cells != "").any()}, own.index)
    if "coef" in table:
        table.loc[own["estimate"].isna(), "coef"] = "no estimate"
    notes = [fits.summary]
    if references := dict.fromkeys(name for name in own["reference"] if name):
        notes.append(f"Reference levels: {', '.join(references)}.")
    notes += [f"{', '.join(terms)}: {why}" for why, terms in own.groupby("note", sort=False)["term"] if why]
    notes += [event.message for event in fits.events if event.kind in ("rows_dropped", "rows_kept")]
    return Summary(study.formula or "Analysis", facts, table.set_axis(list(own["term"])), tuple(notes))


def side_by_side(pooled: Pooled) -> Summary:
    """Every variant's estimates, each with its standard error."""
    figures = pooled.coefficients
    errors = figures["std_error"].map(lambda error: "" if pd.isna(error) else f" ({_number(error, 3)})")
    cells = [
        (_number(value) or "no estimate") + error for value, error in zip(figures["estimate"], errors, strict=True)
    ]
    wide = figures.assign(cell=cells).pivot(index="base_term", columns="variant", values="cell")
    wide = wide.loc[figures["base_term"].unique(), figures["variant"].unique()].fillna("")
    failed = tuple(f"{name} failed: {why}" for name, why in pooled.failures.items())
    return Summary("Every variant: estimate (std err)", {}, wide.rename_axis(index=None, columns=None), failed)


def _number(value: float, digits: int = 4) -> str:
    return "" if pd.isna(value) else formats.number(value, digits).replace("−", "-")


def _fixed(value: float, decimals: int) -> str:
    return "" if pd.isna(value) else formats.fixed(value, decimals).replace("−", "-")
