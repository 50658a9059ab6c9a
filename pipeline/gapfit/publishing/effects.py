"""Whether a coefficient has changed grossly from one version to the next."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gapfit.core.formats import number
from gapfit.errors import listing
from gapfit.publishing.matching import Rival
from gapfit.publishing.registry import manifest_of
from gapfit.publishing.release import Release
from gapfit.scoring import Scorer
from gapfit.study.operations import DriftSettings


def effect_changed(champion: Rival) -> str | None:
    """A coefficient has doubled, halved or changed its sign, as when a column is recoded, misaligned or leaks."""
    challenger = champion.challenger
    old, new = _linear_pair(champion.release, challenger.release)
    if not _mean_the_same(champion, old, new):
        return None
    a, b = _coefficients(champion.release, old), _coefficients(challenger.release, new)
    terms = _comparable_terms(old, new, b[b.index.isin(a.index)])
    if (term := next(_changed(a.loc[terms], b.loc[terms], challenger.run.study.drift), None)) is None:
        return None
    return (
        f"The coefficient of {term}{'' if new is challenger.release.scorer else f' under {new.variant}'} went from "
        f"{number(a['estimate'][term])} in {champion.version} to {number(b['estimate'][term])}. "
        f"Check whether {listing(b['source_columns'][term])} was recoded, misaligned or leaks the outcome."
    )


def _linear_pair(old: Release, new: Release) -> tuple[Scorer, Scorer]:
    """The two models or, if either is not linear, a linear variant that both versions hold."""
    pairs = [(old.scorer, new.scorer)]
    pairs += [(old.scorers[name], new.scorers[name]) for name in old.scorers if name in new.scorers]
    return next((pair for pair in pairs if all(scorer.is_linear for scorer in pair)), pairs[0])


def _mean_the_same(champion: Rival, old: Scorer, new: Scorer) -> bool:
    """Whether two models have the same structure, and were fitted in the same way."""
    published = manifest_of(champion.challenger.run.store, champion.version)
    old_fit = published.settings["variants"].get(old.variant, {}).get("fit")
    new_fit = champion.challenger.settings["variants"][new.variant].get("fit")
    return (_structure(old), old_fit) == (_structure(new), new_fit)


def _structure(scorer: Scorer) -> tuple[object, ...]:
    """What gives a coefficient its meaning. A new level, or a first indicator of blanks, does not change it."""
    terms = {tuple(scorer.coding.parts[k].source for k in term.parts) for term in scorer.coding.terms}
    references = {part.label for part in scorer.coding.references.values()}
    return scorer.method, scorer.kind, scorer.model, references, {term for term in terms if None not in term}


def _coefficients(release: Release, scorer: Scorer) -> pd.DataFrame:
    return release.coefficients[release.coefficients["variant"] == scorer.variant].set_index("term")


def _comparable_terms(old: Scorer, new: Scorer, shared: pd.DataFrame) -> list[str]:
    """Of the terms that both have, those made from columns. Curves do not count, since their knots move."""
    curved = {name for part in new.coding.parts if part.curve for name in part.variables}
    sources = shared["source_columns"][~shared["design_column"].isin(_recentred(old, new))]
    return [str(term) for term, names in sources.items() if len(names) and curved.isdisjoint(names)]


def _recentred(old: Scorer, new: Scorer) -> list[str]:
    """The indicators that compare a blank with a transform's mean in one model, and its column's mean in the other."""
    before, now = ({str(part.source) for part in each.coding.parts if part.mean is not None} for each in (old, new))
    kinds = {each for source in before ^ now for each in new.coding.blanks_of(source)}
    moved = {k for k, part in enumerate(new.coding.parts) if kinds.intersection(part.blanks)}
    return [term.name for term in new.coding.terms if moved.intersection(term.parts)]


def _changed(a: pd.DataFrame, b: pd.DataFrame, settings: DriftSettings) -> Iterator[str]:
    """The terms whose estimates in two tables differ by half of the larger, and beyond chance."""
    a_noise, b_noise = (each.get("noise", each["std_error"]) for each in (a, b))
    signal = np.nansum((a["estimate"] / a_noise) ** 2) ** 0.5
    # In a large table any change is significant, so it must also be some part of all that the model explains.
    margin = max(ndtri(1 - settings.significance / max(2 * len(a), 1)), settings.score_shift * signal)
    for term, before in a["estimate"].items():
        after, noise = b["estimate"][term], margin * np.hypot(a_noise[term], b_noise[term])
        if abs(after - before) > noise and 2 * abs(after - before) > max(abs(before), abs(after)):
            yield str(term)
