"""Decide, once for all chains, how each incomplete column is imputed and from what."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, takewhile

import numpy as np
from scipy.linalg import cho_solve

from gapfit.core import limits
from gapfit.core.formats import counted
from gapfit.core.linalg import ordered_cholesky
from gapfit.core.records import Event
from gapfit.design.clusters import STRAYS, Clusters
from gapfit.design.model_frame import Problem
from gapfit.expressions import not_applicable, rule_inputs, unknown
from gapfit.imputation.chained.chain import Target
from gapfit.imputation.chained.choosing import DESCRIPTIONS, choose, describe
from gapfit.imputation.chained.linear import ALIASED
from gapfit.imputation.chained.matrix import Matrix, Place, lay_out
from gapfit.imputation.chained.options import ColumnOptions, SweepOptions
from gapfit.imputation.predictors import HAZARD, ROWS_PER_PREDICTOR, fixed_predictors

_KEPT = 100  # rows
_SAMPLE = 40_000  # rows that are enough to tell how columns relate


@dataclass(frozen=True)
class Plan:
    """The matrix with its holes still empty, and the incomplete columns in the order of their visits.

    Columns that determine one another would freeze each other's first random draws. So `targets` leaves one of
    them out of the models, and `late_targets` puts it back, to restore the identity once the draws have mixed.
    Both also leave out columns that are drawn as a block. `whole_targets` has all that a column `uses`.
    """

    matrix: Matrix
    places: dict[str, Place]
    targets: list[Target]
    late_targets: list[Target]
    whole_targets: dict[str, Target]
    uses: dict[str, set[str]]
    flags: set[str]
    in_identities: set[str]
    choices: dict[str, str]
    one_pass: bool
    events: tuple[Event, ...]
    clusters: Clusters | None = None

    @cached_property
    def seen_once(self) -> frozenset[str]:
        """The columns of rows that are hardly ever observed twice in one cluster."""
        clusters, of_rows = self.clusters, (t for t in self.targets if t.firsts is None and t.outside is t.holes)
        return frozenset(t.name for t in of_rows if clusters and clusters.share_of_repeats(t.observed) < STRAYS)

    def some_rows(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """A mask of about so many random rows, which hold every column's holes and observed values."""
        n = len(self.matrix)
        if (clusters := self.clusters) and n < _KEPT * clusters.count:  # small clusters are kept whole
            chosen = (rng.random(clusters.count) < count / n)[clusters.codes]
        elif clusters and clusters.waves is not None:  # neighbours stay together
            chosen = clusters.positions < count / n * clusters.sizes[clusters.codes]
        else:
            chosen = np.zeros(n, bool)
            chosen[rng.choice(n, count, replace=False)] = True
        for target in self.targets:  # no column may come out with no holes, or nothing else
            chosen[target.holes[:_KEPT]] = chosen[np.flatnonzero(target.observed)[:_KEPT]] = True
        for target in self.targets:
            if clusters and target.firsts is not None:
                chosen |= target.firsts & (clusters.sums(chosen) > 0)[clusters.codes]
        return chosen

    def take(self, rows: np.ndarray) -> "Plan":
        """The same for some of the rows, given in order."""
        early, late = ([target.take(rows) for target in targets] for targets in (self.targets, self.late_targets))
        whole = {name: target.take(rows) for name, target in self.whole_targets.items()}
        matrix, clusters = self.matrix.take(rows), self.clusters and self.clusters.take(rows)
        return replace(self, matrix=matrix, targets=early, late_targets=late, whole_targets=whole, clusters=clusters)


def make_plan(problem: Problem, options: SweepOptions, default: str | None, clusters: Clusters | None = None) -> Plan:
    """Plan the chains. `default` is the recipe for numeric columns, or None to choose one for each."""
    table = problem.table
    holes = {name: np.flatnonzero(unknown(table, name)) for name in problem.incomplete}
    # Fewest holes first, with columns that are blank together next to one another.
    order = sorted(holes, key=lambda name: (len(holes[name]), holes[name].sum()))
    if clusters:  # no model heeds the outcome's fills in a sweep, so they follow all the others
        order.sort(key=lambda name: name == problem.outcome)
    fixed, flags = fixed_predictors(problem), _structural_flags(problem, order)
    others = {name: values.astype(np.float64) for name, (values, _) in flags.items()}
    matrix, places = _lay_out(problem, fixed, order, others)
    gram = _sample_gram(problem, matrix, places, order)
    aliased = _aliased(gram, places, [name for name in order if name != problem.outcome])
    in_identities = set(aliased).union(*aliased.values())
    message = "{!r} is a linear function of other columns, so it predicts none until the later sweeps."
    events = [Event("aliased", message.format(name), name) for name in aliased]
    nested = [bool(np.isnan(table[b][holes[a]]).all()) for a, b in pairwise(order)]
    one_pass = not clusters and (len(order) == 1 or (default == "regression" and all(nested)))

    def slots(names: set[str]) -> np.ndarray:
        return np.sort(np.concatenate([[0], *(places[name].predicting for name in names)])).astype(np.intp)

    targets, late_targets, whole_targets, uses, choices = [], [], {}, {}, {}
    for position, name in enumerate(order):
        asked = options.columns.get(name, ColumnOptions())
        names = _predicting(problem, name, asked, events) | {*fixed}
        names -= {HAZARD} if name == problem.outcome else set()  # it is made from the time itself
        names |= {flag for flag, (_, users) in flags.items() if name in users}
        uses[name] = names - {name}
        # A later column that is blank wherever this one is says nothing about these holes but what an earlier
        # sweep drew. Leaving it out draws the two as a block, where they would otherwise hold each other still.
        block = len(list(takewhile(bool, nested[position:])))
        names -= set(order[position : position + block + 1])
        target = describe(problem, name, places[name], holes[name], slots(names - {*aliased}), options.donors, clusters)
        target, why = choose(problem, target, asked.method, default)
        if name in in_identities and target.recipe == "pmm" and not (asked.method or default):
            target, why = replace(target, recipe="local_residuals"), "other columns determine it"
        if default is None and (short := ROWS_PER_PREDICTOR * len(target.predictors) - target.observed.sum()) > 0:
            # With no prior at all, such columns come to fit one another exactly, and their chains stand still.
            target = replace(target, ridge=max(target.ridge, short / ROWS_PER_PREDICTOR / 2))
        if target.ridge:
            count = counted(len(target.predictors) - 1, "predictor")
            events.append(Event("ridge", f"{name!r} has few observed rows for {count}, so it gets a ridge.", name))
        targets.append(target)
        late_targets.append(replace(target, predictors=slots(names)) if aliased else target)
        whole_targets[name] = replace(target, predictors=slots(uses[name]))
        choices[name] = DESCRIPTIONS[target.recipe] + (f" ({why})" if why else "")
    return Plan(
        matrix,
        places,
        targets,
        late_targets,
        whole_targets,
        uses,
        set(flags),
        in_identities,
        choices,
        one_pass,
        tuple(events),
        clusters,
    )


def _lay_out(
    problem: Problem, first: dict[str, np.ndarray], incomplete: list[str], last: dict[str, np.ndarray]
) -> tuple[Matrix, dict[str, Place]]:
    """The matrix, with complete columns before incomplete ones, so that of two twins it is the latter that goes."""
    table = problem.table
    modelled = (*(name for name in problem.modelled if name not in incomplete), *incomplete)
    columns = {name: (values, 0) for name, values in first.items()}
    columns |= {name: (table[name], len(table.columns[name].levels)) for name in modelled}
    columns |= {name: (values, 0) for name, values in last.items()}
    slots = sum(levels + 1 for _, levels in columns.values())
    limits.require_at_most(slots, limits.TERMS, "columns and levels to impute from", "Group levels, or use fewer.")
    size = 8 * table.n_rows * (len(columns) + 4)
    limits.require_memory(3 * size, f"Imputing {table.n_rows:,} rows", "Use fewer columns or rows.")
    return lay_out(columns, table.n_rows)


def _predicting(problem: Problem, name: str, asked: ColumnOptions, events: list[Event]) -> set[str]:
    """The table's columns that predict one of them. The outcome is always one, since slopes shrink without it."""
    names, outcome = set(problem.modelled if asked.predictors is None else asked.predictors), problem.outcome
    if problem.study.event:
        names -= {outcome}  # the hazard stands for the time
    elif outcome is not None and outcome not in (name, *names):
        names.add(outcome)
        events.append(Event("predictors", f"The outcome is added to the predictors of {name!r}.", name))
    return {other for other in names if name not in rule_inputs(problem.table, other)}


def _structural_flags(problem: Problem, incomplete: list[str]) -> dict[str, tuple[np.ndarray, set[str]]]:
    """Indicators that go with `applies_when`, each with the columns that it helps to impute.

    Rows where a column does not apply get an intercept of their own. A hole in the rule's own input is told
    instead whether the column is blank, since a value there shows that the rule holds; unless it is blank in
    all those holes, as when a whole section is skipped.
    """
    table, flags = problem.table, {}
    for name in problem.modelled:
        if inputs := set(rule_inputs(table, name)):
            flags[f"({name} does not apply)"] = not_applicable(table, name), set(incomplete) - inputs - {name}
            blank = np.isnan(table[name])
            flags[f"({name} is blank)"] = blank, {each for each in inputs if not blank[np.isnan(table[each])].all()}
    return flags


def _sample_gram(problem: Problem, matrix: Matrix, places: dict[str, Place], incomplete: list[str]) -> np.ndarray:
    """The Gram matrix of some complete rows or, if they are too few to tell anything, of some mean-filled ones."""
    step = 1 + len(matrix) // _SAMPLE
    rows = np.arange(0, len(matrix), step)
    complete = rows[~np.logical_or.reduce([np.isnan(problem.table[name][::step]) for name in incomplete])]
    return matrix.take(complete if len(complete) > 2 * matrix.size + 10 else rows).gram()


def _aliased(gram: np.ndarray, places: dict[str, Place], candidates: list[str]) -> dict[str, set[str]]:
    """The incomplete columns that earlier ones determine, each with those others."""
    q = 1 + sum(not place.is_dummies for place in places.values())
    if gram[0, 0] < 2 * q:
        return {}
    factor, kept = ordered_cholesky(gram[:q, :q].copy(), ALIASED)
    varies = gram.diagonal() - np.square(gram[0]) / gram[0, 0] > ALIASED * gram[0, 0]
    numbers = {name: places[name].index for name in candidates if not places[name].is_dummies}
    found = {}
    for name in (name for name, slot in numbers.items() if slot not in kept and varies[slot]):
        parts = kept[np.abs(cho_solve((factor, True), gram[kept, numbers[name]])) > 1e-5]
        found[name] = {other for other, slot in numbers.items() if slot in parts}
    return found
