"""A run's fits as a candidate for publishing."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from gapfit.design.model_frame import where_condition
from gapfit.errors import FitError, StudyError
from gapfit.evaluation.comparison import row_losses
from gapfit.evaluation.comparison.labelled import as_compared
from gapfit.evaluation.predicted import is_scored, losses_of
from gapfit.fitting import Fits, variants_of
from gapfit.graph.runs import Run
from gapfit.graph.walk import Walk
from gapfit.pooling.pooled import pool_variants
from gapfit.pooling.terms import coefficients
from gapfit.publishing.balance import imbalance
from gapfit.publishing.baseline import Baseline
from gapfit.publishing.lineage import term_lineage
from gapfit.publishing.release import Benchmark, Loss, Release, TrainingRows
from gapfit.publishing.row_hashes import data_digest, numbered, row_hashes
from gapfit.publishing.tally import Tally, tally
from gapfit.publishing.training import Examples, TrainingTable
from gapfit.scoring import Scorer, build_scorer
from gapfit.store import digest
from gapfit.table import Table

_ELSEWHERE = {
    "name", "analysis", "simulation", "schedule", "sensor", "sensor_interval", "score", "store", "scheduler",
    "evaluate", "evaluate_schedule", "evaluate_sensor",
}  # fmt: skip
_GATES = ("source", "suite", "min_rows", "drift", "monitoring", "publish", "comparison", "partition")
"""Settings that say where data comes from and whether a model gets through, but not what the model is."""

CHOSEN = "chosen"
"""The key, among a version's settings, of those that shape the model and were not left to their defaults."""

PREDICTS = "kind of groups that it is judged on"
"""The key, in a mixed model's target, of `Comparison.predicts`. Losses on known and on new groups differ widely."""

_SHUFFLES = 5


@dataclass(frozen=True)
class Challenger:
    """Each part is worked out on first use, so that a run whose model is known builds no scorer.

    Hashes, counts and totals cover every row of its `table`. All else is found on its `examples`.
    """

    run: Run
    _ids: dict[str | tuple[str, ...], np.ndarray] = field(default_factory=dict)

    @cached_property
    def table(self) -> TrainingTable:
        """Its training rows."""
        return TrainingTable(self.run)

    @cached_property
    def examples(self) -> Examples:
        """The rows that it is judged on: all of them or, of a sharded table, those that the comparison used."""
        if not (self.table.is_sharded and self.run.study.comparison.holdout):
            return self.table.sample
        return self.table.adding(self.table.sample, self.run["comparison"].losses.index.to_numpy(np.int64))

    def with_rows(self, masks: list[np.ndarray]) -> "Challenger":
        """The same model, whose `examples` also have the rows of some masks of the table, such as the newest."""
        if not self.table.is_sharded:
            return self
        places, release = np.concatenate([self.table.some(mask) for mask in masks]), self.release
        vars(other := copy(self)).update(release=release, examples=self.table.adding(self.examples, places))
        return other

    @cached_property
    def fits(self) -> dict[str, Fits]:
        """The variants that were fitted."""
        every = {name: self.run[f"fits/{name}"] for name in self.run.study.variants}
        return {name: fits for name, fits in every.items() if not fits.failure}

    @cached_property
    def default(self) -> str:
        """The variant that the study names, else the one recommended for prediction, else the likeliest to be.

        A doubtful one gives way to any other that scores every row.
        """
        study, comparison = self.run.study, self.run["comparison"]
        each = variants_of(study)
        fallback = sorted(each, key=lambda n: (each[n].method.scoring == "refuse", not each[n].method.informative))
        wanted = [study.publish.variant] if study.publish.variant else [comparison.best, *comparison.tied, *fallback]
        if fitted := [name for name in wanted if name in self.fits]:
            sound = (n for n in fitted if self.fits[n].inference != "doubtful" and each[n].method.scoring != "refuse")
            return next(sound, fitted[0]) if self.fits[fitted[0]].inference == "doubtful" else fitted[0]
        name = study.publish.variant or fallback[0]
        raise FitError(
            f"Nothing was published. The variant {name!r} failed: {self.run[f'fits/{name}'].failure.message}"
        )

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The study's keys as JSON, with every variant's options spelled out."""
        study = self.run.study
        options = {name: v.method_settings | v.fit_settings for name, v in variants_of(study).items()}
        chosen = study.model_dump(mode="json", exclude={*_ELSEWHERE, *_GATES}, exclude_defaults=True)
        chosen |= study.model_dump(mode="json", include={"variants"})
        return study.model_dump(mode="json", exclude=_ELSEWHERE) | {"variants": options, CHOSEN: chosen}

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The source columns that any variant reads."""
        problems = map(self.run.outline, variants_of(self.run.study).values())
        return tuple(
            sorted({name for problem in problems for name in problem.table.columns} & set(self.examples.frame))
        )

    @cached_property
    def content_columns(self) -> tuple[str, ...]:
        """What tells rows apart where there is no key. A row whose outcome was changed is no new row."""
        formula = self.run.outline().formula
        outcomes = {*formula.variables, self.run.study.event}.difference(formula.predictors)
        dated = [periods.column] if (periods := self.run.study.periods) else []  # or a new row passes for one that left
        return tuple(name for name in dict.fromkeys([*self.columns, *dated]) if name not in outcomes)

    @cached_property
    def data(self) -> str:
        """A hash of the training rows, in which neither their order nor an unused column counts."""
        return data_digest(self._listing["data"])

    @cached_property
    def _listing(self) -> dict[str, np.ndarray]:
        return self.table.by_row("hashing the rows", _listed, self.run.study.key, self.columns, self.content_columns)

    @cached_property
    def recipe(self) -> str:
        """A hash of the data, the code and the settings. Runs that agree in it give the same model."""
        run = self.run
        stages = [run.recipe(stage) for stage in run.stages.values() if stage.name.startswith(("imputed/", "fits/"))]
        reader = run.study.source.model_dump(exclude={"path", "query", "asset"}) if run.study.source else None
        return digest(self.data, stages, reader, self.settings["comparison"], run.study.publish.variant, [*self.fits])

    def losses(self, variant: str) -> np.ndarray:
        """The out-of-fold loss of each of the `examples`, shape (n,); NaN if it was not held out or not scored."""
        held_out, losses = self.run["comparison"].losses, np.full(len(self.examples.places), np.nan)
        if variant in held_out:
            losses[pd.Index(self.examples.places).get_indexer(held_out.index)] = held_out[variant]
        return losses

    def mean(self, values: np.ndarray) -> Loss:
        """See `Examples.mean`."""
        return self.examples.mean(values)

    def chance_losses(self, scorer: Scorer, predictions: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """The loss of each row of a mask under the predictions for others of them, shape (n,): that of no skill."""
        rows = np.flatnonzero(mask & self.examples.problem.has_outcome & is_scored(predictions))
        response, rng = self.examples.problem.response().take(rows), np.random.default_rng(0)
        shuffled = (predictions[rng.permutation(rows)] for _ in range(_SHUFFLES))
        losses = np.full(len(mask), np.nan)
        losses[rows] = sum(losses_of(scorer.family, response, each, scorer.estimate) for each in shuffled) / _SHUFFLES
        return losses

    def row_ids(self, key: str | None, columns: tuple[str, ...]) -> np.ndarray | None:
        """For every row of the table, a hash of its key or, with no key, of its `columns`. None if it lacks any."""
        if (key or columns) not in self._ids and {*([key] if key else columns)} <= {*self.examples.frame}:
            self._ids[key or columns] = numbered(self._hashes(key, columns))
        return self._ids.get(key or columns)

    def _hashes(self, key: str | None, columns: Sequence[str]) -> np.ndarray:
        if (key or columns) == (self.run.study.key or self.content_columns):
            return self._listing["id"]
        return self.table.by_row("hashing the rows", _hashed, key, columns)["hashes"]

    def training_rows(self) -> TrainingRows:
        """What the next challenger needs to know of these rows, in an order that says nothing about them."""
        ids = self.row_ids(self.run.study.key, self.content_columns)
        assert ids is not None
        rows, order = self._listing | {"id": ids}, np.argsort(ids)
        return TrainingRows(pd.DataFrame({name: rows[name][order] for name in rows if name != "data"}, copy=False))

    @cached_property
    def _scorers(self) -> dict[str, Scorer]:
        try:
            return {name: fitted_scorer(self.run, name) for name in self.fits}
        except StudyError as error:
            raise StudyError(f"Nothing was published. {error}") from None

    @cached_property
    def _tally(self) -> Tally:
        """Over every row, in bins that the examples set."""
        scorer, examples = self._scorers[self.default], self.examples
        census = _census(scorer, scorer.encode(examples.frame))
        outcome = Baseline.learn(examples.problem.table, [self.run.study.event or scorer.outcome])
        each = self.table.each("counting", tally, scorer, self.run["comparison"].predicts, census, outcome)
        return reduce(add, each)

    @cached_property
    def release(self) -> Release:
        """The version's contents."""
        run, study, default = self.run, self.run.study, self.default
        scorers = self._scorers
        scorer = scorers[default]
        target = {"outcome": scorer.outcome, "outcome levels": ", ".join(scorer.levels)}
        target |= {key: getattr(study, key, "") for key in ("family", "power", "tau", "event", "exposure", "weights")}
        if study.exposure and (power := scorer.family.exposure_power):
            target["weight for the exposure"] = f"{study.exposure} ** {power:g}"
        target[PREDICTS] = predicts = run["comparison"].predicts or ""
        losses, compared = {name: self.losses(name) for name in scorers}, as_compared(scorer, predicts)
        table, fits = scorer.encode(self.examples.frame), self.fits[default]
        predictions = compared.predict(table)
        chance = self.chance_losses(scorer, predictions, np.isfinite(losses[default]))
        release = Release(
            scorers=scorers,
            default=default,
            target={key: str(value) for key, value in target.items() if value},
            reading=run["raw"].reading.select({*scorer.inputs, *filter(None, [study.key])}),
            key=study.key,
            columns=self.content_columns,
            census=self._tally.census,
            loss_name=scorer.family.loss_name,
            losses={name: self.mean(rows) for name, rows in losses.items() if np.isfinite(rows).any()},
            coefficients=pd.concat(map(_coefficients, self.fits.values()), ignore_index=True),
            doubt=fits.summary if fits.inference == "doubtful" else None,
            origin=f"the asset {study.source.asset}" if study.source and study.source.asset else run["raw"].origin,
            data=self.data,
            outcome=self._tally.outcome,
            provenance=run.provenance,
            optimism=self._optimism(compared),
            chance_loss=self.mean(chance).value if np.isfinite(chance).any() else None,
            benchmark=self._benchmark(),
        )
        unfiltered = run["raw"].unfiltered
        return replace(release, unfiltered=release.count(scorer.encode(unfiltered))) if len(unfiltered) else release

    def _benchmark(self) -> Benchmark:
        run, weighting = self.run, self.examples.weighting
        size, weight, loss, actual, expected, spread = self._tally.fit.tolist()
        where = where_condition(run.study)
        read = {*self.columns, *self.content_columns, *(where.variables if where else ())}
        return Benchmark(
            reading=run["raw"].reading.select(read),
            held_out=run["comparison"].metrics[["variant", "rows", "metric", "value", "std_error"]],
            n_rows=round(size),
            loss=loss / weight,
            actual_over_expected=actual / expected if expected else 1.0,
            dispersion=spread / size,
            worth=weighting.worth if weighting.grouped else None,
        )

    @cached_property
    def doubt(self) -> str | None:
        """Why its default variant may not be published whatever the champion: its verdict, or its totals."""
        if self.release.doubt:
            return f"Its variant {self.default} is doubtful. {self.release.doubt}"
        fits, scorer = self.fits[self.default], self.release.scorer
        if fits.shifted or fits.inference == "selection":  # which hold that the rows with no outcome are different
            return None
        return imbalance(scorer.variant, self._tally.balances)

    def _optimism(self, scorer: Scorer) -> float:
        excess = self.losses(scorer.variant) - row_losses(scorer, self.examples.frame, self.run.study)
        return max(self.mean(excess).value, 0.0) if np.isfinite(excess).any() else 0.0


def fitted_scorer(walk: Walk, variant: str) -> Scorer:
    """The scorer of one of a walk's variants."""
    return build_scorer(walk.lean_fitter(variants_of(walk.study)[variant]), walk[f"fits/{variant}"])


def _hashed(examples: Examples, key: str | None, columns: Sequence[str]) -> dict[str, np.ndarray]:
    return {"hashes": row_hashes(examples.frame, key, columns)}


def _listed(
    examples: Examples, key: str | None, columns: Sequence[str], content: Sequence[str]
) -> dict[str, np.ndarray]:
    """A hash of each row's `data`, and the columns of `TrainingRows`, whose ids are not yet numbered."""
    frame = examples.frame
    rows = {"data": row_hashes(frame, None, [*columns, *filter(None, [key])]), "id": row_hashes(frame, key, content)}
    rows |= {"labelled": examples.problem.has_outcome} | ({"content": row_hashes(frame, None, content)} if key else {})
    return rows if examples.periods is None else rows | {"period": examples.periods}


def _census(scorer: Scorer, table: Table) -> Baseline:
    """An exposure may be as short as it likes, so it has no low fence."""
    names = (*scorer.predictors, *scorer.offset_columns)
    census = Baseline.learn(table, [*dict.fromkeys([*names, *filter(None, [scorer.exposure])])])
    for name in census.columns.keys() - names:
        fences = (max(census.columns[name].fences[-1], 1.0),)  # and may always be one unit
        census.columns[name] = replace(census.columns[name], fences=fences)
    return census.recount(table) if scorer.exposure else census


def _coefficients(fits: Fits) -> pd.DataFrame:
    pooled = pool_variants([fits], None).coefficients[["variant", "term", "estimate", "std_error"]]
    pooled = pooled.assign(noise=coefficients(fits.estimates)["std_error"])
    return pooled.merge(term_lineage(fits), "right", "term").assign(variant=fits.variant)
