"""Which variant to trust for prediction, which for inference, and why."""

from dataclasses import dataclass
from html import escape

import pandas as pd

from gapfit.core.formats import number
from gapfit.core.records import Frame
from gapfit.errors import listing
from gapfit.evaluation.comparison.result import SELECTED, Comparison
from gapfit.imputation import METHODS, method_named
from gapfit.pooling.levels import too_few_rows
from gapfit.pooling.pooled import Pooled
from gapfit.profiling import Profile

CHANGES = ("term", "change", "positive", "negative", "significant", "not_significant")

_LEVEL = 0.05
_APART = 3.0  # standard errors of the listwise estimate
_CLEAR = 1.96  # standard errors
_NAMES = {"auc": "AUC", "rmse": "RMSE"}
_ALL_AGREE = "The model's columns have no holes, so all the variants{} agree."
_ONLY_PREDICTS = "Use {} for prediction only: a model that is selected, shrunk or tuned has no valid intervals."


@dataclass(frozen=True)
class Recommendation:
    """A variant with the sentences that support it, or None with the sentences that say why and what to add."""

    variant: str | None
    evidence: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Recommendations:
    """One answer for each of the two questions.

    Attributes
    ----------
    changes
        The columns `CHANGES`: each term but the intercept whose sign, or significance at 5%, differs between
        variants. `change` is `sign`, `significance` or `sign and significance`, and the rest list the variants.
    """

    prediction: Recommendation
    inference: Recommendation
    changes: Frame

    def __repr__(self) -> str:
        return "\n\n".join(
            f"{heading}\n" + "\n".join(f"  {line}" for line in lines) for heading, lines in self._parts()
        )

    def _repr_html_(self) -> str:
        return "".join(f"<p><b>{escape(head)}</b> {escape(' '.join(lines))}</p>" for head, lines in self._parts())

    def _parts(self) -> list[tuple[str, tuple[str, ...]]]:
        answers = {"prediction": self.prediction, "inference": self.inference}
        return [(f"For {use}: {answer.variant or 'none'}.", answer.evidence) for use, answer in answers.items()]


def recommend(profile: Profile, pooled: Pooled, comparison: Comparison) -> Recommendations:
    """Recommend by held-out loss for prediction, and by each method's assumptions for inference.

    Parameters
    ----------
    profile, pooled, comparison
        The results of those stages, for one study.

    Examples
    --------
    >>> import gapfit
    >>> from gapfit.recommendation import recommend
    >>> analysis = gapfit.analyze(gapfit.example.loan_book(500), "age ~ income", variants=["mean", "fiml"])
    >>> recommend(analysis.profile(), analysis.pooled, analysis.comparison()).inference.variant
    'fiml'
    """
    prediction = _prediction(profile, pooled, comparison)
    return Recommendations(prediction, for_inference(profile, pooled), _changes(pooled.coefficients))


def _prediction(profile: Profile, pooled: Pooled, comparison: Comparison) -> Recommendation:
    if comparison.reason:
        return Recommendation(None, (f"The variants' predictions were not compared. {comparison.reason}",))
    usable = [name for name in (comparison.best, *comparison.tied) if name and name not in pooled.failures]
    if not usable:
        why = "No variant can score every row. Add `informative`."
        if comparison.best:
            why = f"{comparison.best!r} predicts best, but failed on all the rows: {pooled.failures[comparison.best]}"
        return Recommendation(None, (why,))
    best, metrics = usable[0], comparison.metrics
    overall = metrics[metrics["rows"] == "all"].set_index(["metric", "variant"]).sort_index()
    shown = [name for name in (comparison.loss_name, "auc", "rmse", "concordance") if name in overall.index]
    if "rmse" in shown and comparison.loss_name == "squared_error":
        shown.remove("squared_error")

    def figures(variant: str) -> str:
        return ", ".join(f"{_name(name)} {number(overall.loc[(name, variant), 'value'])}" for name in shown)

    evidence = [f"{comparison.folds} On the held-out rows {best!r} has {figures(best)}."]
    losses = overall.loc[comparison.loss_name].sort_values("value")
    clear = (_CLEAR * losses["difference_std_error"]).clip(lower=comparison.material)
    others = [name for name in losses.index if name != best and name not in comparison.yardsticks]
    if not _has_holes(profile) and not _without_intervals(pooled):
        evidence.append(f"{_ALL_AGREE.format('')} They differ only in how they would score a row that has one.")
    else:
        if tied := [name for name in others if name in comparison.tied]:
            evidence.append(
                f"{listing(tied)} did as well, or so nearly that it does not matter, and {best!r} is the simplest."
            )
        clearly = losses["difference"] > clear
        if worse := [name for name in others if clearly[name] and name not in tied]:
            runner_up = losses.loc[worse[0]]
            evidence.append(
                f"{worse[0]!r} is clearly worse, with {figures(worse[0])}: its {_name(comparison.loss_name)} is higher "
                f"by {number(runner_up['difference'], 3)} (standard error "
                f"{number(runner_up['difference_std_error'], 2)})."
            )
        if best == comparison.gain_variant:
            evidence += _gain(comparison.gain, comparison.material)
        evidence += [
            f"{name!r} is out of the running. {losses.loc[name, 'note']}" for name in others if losses.loc[name, "note"]
        ]
    evidence += [f"{name!r} could not be compared. {why}" for name, why in comparison.failures.items()]
    evidence += map(SELECTED.format, pooled.fits["variant"][pooled.fits["inference"] == "selection"])
    for name in comparison.yardsticks:
        better = losses.loc[name, "difference"] < -clear[name]
        verdict = "clearly better, so the formula leaves something unused" if better else "not clearly better"
        evidence.append(f"The yardstick {name!r} has {figures(name)}, which is {verdict}.")
    return Recommendation(best, tuple(evidence))


def _gain(gain: pd.DataFrame, material: float) -> list[str]:
    """Whose blanks matter. Among many columns, some pass a test by chance, with a gain that is next to nothing."""
    clear = gain[gain["gain"] > (_CLEAR * gain["std_error"]).clip(lower=material)]
    if clear.empty:
        return []
    leading = clear[clear["share"].cumsum() - clear["share"] < 0.5]  # the fewest that carry half
    share, names = leading["share"].sum(), listing(leading["column"])
    return [
        f"The missingness of {names} carries {'the gain' if share >= 0.5 else 'the clearest part of the gain'}: "
        f"{share:.0%} of what the blanks add on held-out rows. If the reason for those blanks changes, as when a "
        "feed breaks, the scores will be wrong."
    ]


def for_inference(profile: Profile, pooled: Pooled) -> Recommendation:
    """The half of `recommend` that needs no comparison."""
    fits = pooled.fits.reindex(columns=["variant", "method", "inference", "shifted", "summary"])
    predictive = _without_intervals(pooled)
    fits = fits.set_index("variant").drop(predictive)
    only_predict = [_ONLY_PREDICTS.format(listing(predictive))] if predictive else []
    shifted, plain = fits.index[fits["shifted"].astype(bool)], fits[~fits["shifted"].astype(bool)]
    order = {name: method_named(name).rank for name in plain["method"] if name in METHODS}
    plain = plain.sort_values("method", key=lambda methods: methods.map(order), kind="stable")
    kinds = ("valid", "doubtful", "selection", "complete_cases", "biased")
    valid, doubtful, selection, listwise, biased = (plain.index[plain["inference"] == kind].tolist() for kind in kinds)
    failed = [f"{name!r} failed: {why}" for name, why in pooled.failures.items()]
    if not _has_holes(profile):
        best = next(iter(listwise + valid), None)
        advice = [] if best else ["Add `listwise`, whose intervals are the ordinary ones.", *failed]
        return Recommendation(
            best, (_ALL_AGREE.format(" with the same fit" * bool(predictive)), *only_predict, *advice)
        )

    findings = profile.columns.groupby("finding")["column"].agg(list)
    telling = _strongest_first(profile, findings.get("predicts outcome", []))
    patterned = telling + findings.get("depends on others", [])
    # A doubt about a method that assumes little is no reason to trust one that assumes more.
    best = next(iter(valid + ([] if doubtful else selection + (listwise if not patterned else []))), None)
    evidence = [f"{best!r}: {fits.loc[best, 'summary']}" if best else "No variant here gives intervals to trust."]
    evidence += [f"{name!r} is doubtful. {fits.loc[name, 'summary']}" for name in doubtful]
    kept = f"keeps {profile.n_complete:,} of {profile.n_rows:,} rows"
    if best in listwise:
        evidence.append(
            f"It {kept}. The profile finds no pattern in the holes, which does not prove that there is none. "
            "Add `chained`, which assumes less and uses every row."
        )
    elif listwise:
        doubt = f", and the holes in {listing(patterned, 3)} are not completely at random" if patterned else ""
        evidence += [f"{listwise[0]!r} {kept}{doubt}.", _when_listwise_is_safer(pooled, listwise[0], best)]
    if biased:
        evidence.append(f"The slopes and intervals of {listing(biased)} are biased, even if the holes are random.")
    evidence += only_predict
    if best is None:
        remedy = "Put that right, or add another method of multiple imputation." if failed else "Add `chained`."
        return Recommendation(None, (*evidence, *failed, _next_steps(fits.loc[doubtful, "method"]) or remedy))
    if best in valid:
        evidence += _untestable(pooled, best, telling, list(shifted), selection)
    if len(changes := _changes(pooled.coefficients)):
        evidence.append(f"The sign or significance of {listing(changes['term'])} depends on the variant.")
    return Recommendation(best, tuple(evidence))


def _when_listwise_is_safer(pooled: Pooled, listwise: str, best: str | None) -> str:
    """Complete rows need no model of the holes, so they can be right where every imputer is wrong."""
    rule = (
        f"{listwise!r} is right whenever the holes do not depend on the outcome, given the predictors, even if they "
        "depend on the missing values themselves."
    )
    if best is None:
        return f"{rule} If you know that to be so, it is the safer answer."
    table = pooled.coefficients
    ours, theirs = (table[table["variant"] == name].set_index("term") for name in (best, listwise))
    distance = (ours["estimate"] - theirs["estimate"]).abs() / theirs["std_error"]
    distance = distance.drop("Intercept", errors="ignore")  # holes that follow the outcome alone move only that
    if len(apart := distance[distance > _APART].sort_values(ascending=False).index):
        return (
            f"{rule} It disagrees with {best!r} about {listing(apart, 3)}, so one of their assumptions is wrong: "
            "if a predictor's own value is what hides it, listwise deletion is the safer answer."
        )
    return rule


def _next_steps(doubtful: pd.Series) -> str | None:
    """What to do when the methods that could be valid are doubtful."""
    if doubtful.empty:
        return None
    if (first := min(METHODS, key=lambda name: method_named(name).rank)) not in doubtful.to_numpy():
        return f"Add `{first}`, which adapts its models to the data."
    return (
        "Follow any advice above, then run again. For a bias or an extrapolation, give the formula the transform, "
        "curve or interaction that it lacks, name `auxiliary` columns that explain the holes, or leave the column "
        "out. Until then, report the variants side by side."
    )


def _untestable(pooled: Pooled, best: str, telling: list[str], shifted: list[str], selection: list[str]) -> list[str]:
    """What a method that assumes missing at random rests on, and how to probe it."""
    sentences = ["No test on the data can show that the holes are missing at random (MAR)."]
    terms = pooled.coefficients[pooled.coefficients["variant"] == best]
    terms = terms[terms["lambda"] > 0.01]
    if len(terms):
        worst = terms.loc[terms["fmi"].idxmax()]
        sentences.append(
            f"{worst['term']!r} rests on it most: its fraction of missing information (fmi) is {worst['fmi']:.0%}."
        )
    if shifted or selection:
        sentences.append(f"To see what follows if they are not, read {listing(shifted + selection)} beside it.")
    elif telling:
        sentences.append(
            f"Blanks in {listing(telling, 3)} predict the outcome, so they may well depend on the values that they "
            "hide. Run a sensitivity analysis: add a `chained` variant with a `delta` that shifts their fills."
        )
    return sentences


def _strongest_first(profile: Profile, columns: list[str]) -> list[str]:
    strength = profile.outcomes.set_index("column")["p_value"]
    return sorted(columns, key=strength.__getitem__)


def _without_intervals(pooled: Pooled) -> list[str]:
    """The variants whose fit is not maximum likelihood, whatever their method."""
    return pooled.fits["variant"][~pooled.fits["has_intervals"]].tolist() if "has_intervals" in pooled.fits else []


def _has_holes(profile: Profile) -> bool:
    return profile.n_complete < profile.n_rows


def _name(metric: str) -> str:
    return _NAMES.get(metric, metric.replace("_", " "))


def _changes(coefficients: pd.DataFrame) -> pd.DataFrame:
    known = coefficients.dropna(subset=["estimate", "p_value"])
    known = known[~too_few_rows(known)]
    known = known[~known["base_term"].astype(str).str.fullmatch("(.*: )?Intercept")]
    rows = []
    for term, fits in known.groupby("base_term", sort=False):
        estimate, p_value, variant = (fits[name].to_numpy() for name in ("estimate", "p_value", "variant"))
        sides = [", ".join(variant[side]) for side in (estimate > 0, estimate < 0, p_value < _LEVEL, p_value >= _LEVEL)]
        if changed := ["sign"] * all(sides[:2]) + ["significance"] * all(sides[2:]):
            rows.append((term, " and ".join(changed), *sides))
    return pd.DataFrame(rows, columns=list(CHANGES))
