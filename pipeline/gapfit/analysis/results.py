"""A study's results in memory, each computed only when it is asked for."""

import warnings
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from gapfit.analysis.answers import Answers
from gapfit.analysis.summary import Summary, side_by_side, summarize
from gapfit.core.atomic import write_atomically
from gapfit.errors import FitError, GapfitWarning, StudyError, listing, suggestion
from gapfit.fitting import Fits, Variant, variants_of
from gapfit.graph.loading import check_study
from gapfit.graph.stages import in_memory
from gapfit.graph.walk import Walk
from gapfit.imputation.completed import Imputations
from gapfit.models.regression import Regression
from gapfit.pooling.joint import JointTest
from gapfit.pooling.pooled import Pooled, pool_variants
from gapfit.pooling.variable_tests import design_columns, joint_test
from gapfit.study import Study

if TYPE_CHECKING:
    from gapfit.design import Design
    from gapfit.effects import Effects
    from gapfit.effects.fitted import Fitted
    from gapfit.evaluation.comparison import Comparison
    from gapfit.evaluation.simulation import Simulation
    from gapfit.profiling import Profile
    from gapfit.report import Report
    from gapfit.scoring import Scorer


class Analysis(Answers):
    """A study's results, from `analyze`. Each is computed on first use, and kept.

    Wherever a method takes `variant`, that is the name of one of the study's variants.

    Examples
    --------
    >>> from gapfit import analyze
    >>> from gapfit.example import loan_book
    >>> analysis = analyze(loan_book(500), "default ~ income + age", family="binomial")
    >>> analysis.glance()["variant"].tolist()
    ['listwise', 'informative', 'mean', 'chained']
    >>> len(analysis.fits("chained").estimates), analysis.imputations("chained").complete(0)["income"].hasnans
    (20, False)
    >>> analysis.scorer("informative").score(loan_book(500).head(3))["prediction"].between(0, 1).tolist()
    [True, True, True]
    >>> analysis.profile().n_rows, analysis.comparison().loss_name, list(analysis.events())
    (500, 'log_loss', ['stage', 'kind', 'column', 'message'])
    """

    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self.study = walk.study
        self._models: dict[str, Fitted] = {}

    @property
    def pooled(self) -> Pooled:
        """Every variant's tables. A variant that failed is a warning or, if all did, an error."""
        pooled = self._walk["pooled"]
        causes = "\n".join(f"The variant {name!r} failed: {why}" for name, why in pooled.failures.items())
        if len(pooled.failures) == len(self.study.variants):
            raise FitError(causes)
        if causes:
            warnings.warn(causes, GapfitWarning, stacklevel=3)
        return pooled

    def tidy(self) -> pd.DataFrame:
        """A row for each variant and term: `estimate, std_error, df, p_value, conf_low, conf_high, fmi` and more."""
        return self.pooled.tidy()

    def summary(self, variant: str | None = None) -> Summary:
        """One variant's fit and coefficients, laid out as in statsmodels. It prints as text, or as HTML in a notebook.

        Parameters
        ----------
        variant
            By default the one recommended for inference, else `chained`.

        Examples
        --------
        >>> import gapfit
        >>> summary = gapfit.analyze(gapfit.example.loan_book(500), "age ~ income").summary("chained")
        >>> summary.table.columns.tolist()
        ['coef', 'std err', 't', 'df', 'P>|t|', '[0.025', '0.975]', 'fmi']
        """
        fits, family = self.fits(self._or_recommended(variant).name), self._walk.outline().family
        return summarize(self.study, family, fits, pool_variants([fits], family.ratio, self.study.level))

    def glance(self) -> pd.DataFrame:
        """A row for each variant: `n_rows`, `r_squared` and more."""
        return self.pooled.fits.copy()

    def tests(self) -> pd.DataFrame:
        """The joint test of each variable that has several columns, and of whether each one's blanks matter."""
        return self.pooled.tests.copy()

    def group_effects(self, variant: str | None = None) -> pd.DataFrame:
        """A mixed model's effects for each group: `group, level, term, estimate, std_error, credibility`.

        Credibility runs from 0, where a group is taken to be average, to 1, where its own rows decide.

        Parameters
        ----------
        variant
            By default the one recommended for inference, else `chained`.

        Examples
        --------
        >>> from gapfit import analyze
        >>> from gapfit.example import loan_book
        >>> loans = loan_book(500).assign(branch=list("abcde") * 100)
        >>> analyze(loans, "age ~ income + (1 | branch)").group_effects("informative")["level"].tolist()
        ['a', 'b', 'c', 'd', 'e']
        """
        if not self.study.group:
            raise StudyError(
                "The formula has no random term, so there are no group effects. Add one like (1 | school)."
            )
        return self.fits(self._or_recommended(variant).name).group_effects.copy()

    def selection(self) -> pd.DataFrame:
        """Whether each variant that selects or shrinks `kept` a variable's `value`, `blank`, `both` or `neither`.

        Examples
        --------
        >>> from gapfit import analyze
        >>> from gapfit.example import loan_book
        >>> analyze(loan_book(500), "age ~ income", variants=["stepwise"]).selection().columns.tolist()
        ['variant', 'variable', 'kept', 'has_indicator']
        """
        return self.pooled.selection.copy()

    def path(self) -> pd.DataFrame:
        """For each variant that selects or shrinks, a row for each step or penalty. One of them is `chosen`."""
        return self.pooled.path.copy()

    def test(self, *terms: str, variant: str | None = None, method: str = "D1") -> JointTest:
        """Test that some formula terms together have no effect.

        Parameters
        ----------
        *terms
            As the formula writes them. A categorical one stands for all its levels.
        method
            How to pool: `D1` (Wald), `D2` (chi-squared statistics) or `D3` (likelihood ratios).

        Examples
        --------
        >>> from gapfit import analyze
        >>> from gapfit.example import loan_book
        >>> analyze(loan_book(500), "default ~ income + age", family="binomial").test("income", "age").df1
        2
        """
        variant = variant or self._usual("chained")
        fits, chosen = self.fits(variant), self._variant(variant)
        if method.upper() not in ("D1", "D2", "D3"):
            raise StudyError(f"There is no test {method!r}. Choose D1, D2 or D3.")
        if chosen.method.multiple:
            asked = {variant: {**self.study.variants[variant], "joint_test": method.upper()}}
            check_study(self.study.model_copy(update={"variants": asked}))
        assert fits.coding is not None
        result = joint_test(self._walk.fitter(chosen), fits, design_columns(fits.coding, terms), method.upper())
        if result is None:
            raise FitError(f"{listing(terms) or 'Nothing'} has no estimate to test.")
        return result

    def fits(self, variant: str) -> Fits:
        """One variant's estimates and covariances, for each completed table."""
        fits = self._walk[f"fits/{self._variant(variant).name}"]
        if fits.failure:
            raise FitError(f"The variant {variant!r} failed: {fits.failure.message}")
        return fits

    def imputations(self, variant: str | None = None) -> Imputations:
        """One variant's completed tables, by default those of `chained`."""
        variant = variant or self._usual("chained")
        problem, imputed = self._walk.problem(chosen := self._variant(variant)), self._walk.imputed(chosen)
        if imputed.failure:
            raise FitError(f"The variant {variant!r} failed: {imputed.failure.message}")
        return Imputations(self._walk.frame, problem, imputed, variant=variant)

    def to_statsmodels(self, variant: str | None = None, i: int = 0) -> Any:
        """The fitted statsmodels result for one completed table. Its errors take the fills as known: see `pool`.

        Parameters
        ----------
        variant
            By default the one recommended for inference, else `chained`.
        i
            Which completed table, from 0.

        Examples
        --------
        >>> from gapfit import analyze
        >>> from gapfit.example import loan_book
        >>> analysis = analyze(loan_book(500), "default ~ income + age", family="binomial")
        >>> analysis.to_statsmodels("chained", 3).params.index.tolist()
        ['Intercept', 'income', 'age']
        """
        family = self._walk.problem().family
        if self.study.group:
            raise StudyError("statsmodels has no twin of a mixed model. imputations(variant) has the tables.")
        if not isinstance(family, Regression) or "twin" not in vars(type(family)):
            raise StudyError(f"statsmodels has no twin of {family.title}. imputations(variant) has the tables.")
        chosen = self._or_recommended(variant)
        estimates, fitter = self.fits(chosen.name).estimates, self._walk.fitter(chosen)
        filled_only = fitter.imputed.downgrade and fitter.imputed.downgrade.inference == "biased"
        if (chosen.method.estimate and not filled_only) or not chosen.fit.maximizes_likelihood:
            raise StudyError(f"{chosen.name!r} is no ordinary fit to a completed table. Name another, such as chained.")
        if not isinstance(i, int | np.integer) or not 0 <= i < len(estimates):
            raise StudyError(f"i is {i!r}, but the tables of {chosen.name!r} are numbered 0 to {len(estimates) - 1}.")
        (x, response), outcome = fitter.data(i), fitter.problem.formula.outcome
        rows = self._walk.frame.index[fitter.rows]
        y = pd.Series(response.y, rows, name=outcome and outcome.label)
        twin = cast(Regression, fitter.family).to_statsmodels
        return twin(y, pd.DataFrame(x, rows, fitter.coding.names), response, estimates[i])

    def events(self) -> pd.DataFrame:
        """All that was dropped, merged or decided on the way to the coefficients."""
        stages = ["raw", "validated", *(name for name in self._walk.stages if "/" in name)]
        found = [(name, event) for name in stages for event in self._walk[name].events]
        found += [("design", event) for event in self._walk.outline().events]
        rows = [(stage, event.kind, event.column, event.message) for stage, event in found]
        return pd.DataFrame(rows, columns=["stage", "kind", "column", "message"])

    def profile(self) -> "Profile":
        """What is missing, and whether that predicts the outcome."""
        return self._walk["profile"]

    def design(self) -> "Design":
        """The informative-missing matrix and its coding."""
        return self._walk["design"]

    def effects(self) -> "Effects":
        """Every variant's relativities, and the mean prediction along each variable, which `plots.effects` draws."""
        return self._walk["effects"]

    def comparison(self) -> "Comparison":
        """The variants' cross-validated predictions."""
        return self._walk["comparison"]

    def simulate(self, **settings: Any) -> "Simulation":
        """Each variant's bias and coverage on this data. Keywords are keys of the `simulation` block.

        Examples
        --------
        >>> from gapfit import analyze
        >>> from gapfit.example import loan_book
        >>> simulation = analyze(loan_book(500), "income ~ age", variants=["listwise"]).simulate(repetitions=5)
        >>> "coverage" in simulation.tidy()
        True
        """
        study = Study.parse({**dict(self.study), "simulation": settings or self.study.simulation or {}})
        return in_memory(study, raw=self._walk["raw"])["simulation"]

    def scorer(self, variant: str | None = None) -> "Scorer":
        """A frozen model that scores new rows, holes and all. By default it is that of `informative`."""
        from gapfit.scoring import build_scorer

        variant = variant or self._usual("informative")
        return build_scorer(self._walk.lean_fitter(self._variant(variant)), self.fits(variant))

    def report(self, path: str | PathLike[str] | None = None) -> "Report":
        """The HTML report, written to `path` if one is given."""
        report = self._walk["report"]
        if path is not None:
            write_atomically(Path(path), report.html.encode())
        return report

    def __repr__(self) -> str:
        return "\n\n".join(each.as_text() for each in self._printed())

    def _repr_html_(self) -> str:
        return "".join(each.as_html() for each in self._printed())

    def _printed(self) -> list[Summary]:
        pooled = self.pooled
        return [self.summary(), *([side_by_side(pooled)] if len(self.study.variants) > 1 else [])]

    def _fitted(self, variant: str | None) -> "Fitted":
        from gapfit.effects.fitted import Fitted

        if (chosen := self._or_recommended(variant)).name not in self._models:
            fits = self.fits(chosen.name)
            self._models[chosen.name] = Fitted(self._walk.fitter(chosen), fits)
        return self._models[chosen.name]

    def _usual(self, name: str) -> str:
        """A method's usual variant or, if the study has only one, that one."""
        return next(iter(self.study.variants)) if len(self.study.variants) == 1 else name

    def _or_recommended(self, name: str | None) -> Variant:
        from gapfit.recommendation import for_inference

        if name or len(self.study.variants) == 1:
            return self._variant(name or next(iter(self.study.variants)))
        ran = (pooled := self.pooled).fits["variant"].tolist()
        return self._variant(
            for_inference(self.profile(), pooled).variant or ("chained" if "chained" in ran else ran[0])
        )

    def _variant(self, name: str) -> Variant:
        if name not in self.study.variants:
            raise StudyError(f"The study has no variant {name!r}. {suggestion(name, self.study.variants)}")
        return variants_of(self.study)[name]
