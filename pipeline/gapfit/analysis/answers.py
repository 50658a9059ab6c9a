"""The methods of an analysis that turn coefficients into answers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from gapfit.effects.fitted import Fitted


class Answers(ABC):
    """Each quantity is computed in every completed table, and then pooled by Rubin's rules.

    A table that comes back has `tidy()`'s columns from `term` to `fmi`, and last a `note`. `variant` is by default the
    one recommended for inference, else `chained`.
    """

    @abstractmethod
    def _fitted(self, variant: str | None) -> "Fitted":
        """A variant's fits, with their rows."""

    def contrast(self, *combinations: str | Mapping[str, float], variant: str | None = None) -> pd.DataFrame:
        """Estimate and test linear combinations of terms, on the coefficients' scale.

        Parameters
        ----------
        *combinations
            Text such as `"area[B] - area[C]"`, `"10 * age"` or `"a = b"`, or a dict from term to weight. Terms are
            written as in `tidy()`, and a reference level stands for zero.
        variant
            By default the one recommended for inference, else `chained`.

        Examples
        --------
        >>> import gapfit
        >>> analysis = gapfit.analyze(gapfit.example.loan_book(500), "default ~ income + age", family="binomial")
        >>> decade = analysis.contrast("10 * age")
        >>> bool(decade["ratio_low"][0] < decade["ratio"][0] < decade["ratio_high"][0])
        True
        """
        from gapfit.effects.contrasts import contrasts

        flat = [one for each in combinations for one in (each if isinstance(each, list | tuple) else [each])]
        return contrasts(self._fitted(variant), flat)

    def means(
        self,
        *variables: str,
        at: Mapping[str, Any] | None = None,
        differences: bool = False,
        variant: str | None = None,
    ) -> pd.DataFrame:
        """The mean prediction if every fitted row had each level or value of some variables.

        Parameters
        ----------
        *variables
            Columns of the model. A category is taken at each level, and a number at its values or quantiles. Where the
            variant codes blanks, they are a level too.
        at
            A value, or a list of values, for any of the model's columns; None is a blank. The other columns, and the
            exposure, keep each row's own.
        differences
            Give the difference between each two means instead, with its test.
        variant
            By default the one recommended for inference, else `chained`.

        Examples
        --------
        >>> import gapfit
        >>> analysis = gapfit.analyze(gapfit.example.loan_book(500), "default ~ income + age", family="binomial")
        >>> analysis.means(at={"age": [30, 50], "income": 40_000})["term"].tolist()
        ['age[30]', 'age[50]']
        """
        from gapfit.effects.means import means

        flat = [one for each in variables for one in (each if isinstance(each, list | tuple) else [each])]
        return means(self._fitted(variant), flat, {} if at is None else at, differences)

    def predict(self, frame: pd.DataFrame, variant: str | None = None) -> pd.DataFrame:
        """Each row's prediction, with an interval for it. That is not an interval for the row's outcome.

        A hole or a new level widens the interval by what the row's other cells leave unknown, and raises its `fmi`.

        Parameters
        ----------
        frame
            Rows with the model's predictors. The result has their index, repeated for each level of an ordered or
            nominal outcome.
        variant
            By default the one recommended for inference, else `chained`.

        Examples
        --------
        >>> import gapfit
        >>> analysis = gapfit.analyze(gapfit.example.loan_book(500), "default ~ income + age", family="binomial")
        >>> found = analysis.predict(pd.DataFrame({"income": [50_000, None], "age": 40}))
        >>> bool(found["std_error"][1] > found["std_error"][0])
        True
        """
        from gapfit.effects.predictions import predictions

        return predictions(self._fitted(variant), frame)

    def relativities(self, variant: str | None = None) -> pd.DataFrame:
        """A rating table: every `level` of each `variable`, with its `rows`, `exposure` and `ratio` to the base.

        The first row is the prediction at all the bases. Blanks are a level where the variant codes them, a number is
        taken at its values or quantiles, and an interaction has a row for each cell. `estimate` is the ratio's log.

        Parameters
        ----------
        variant
            By default the one recommended for inference, else `chained`.

        Examples
        --------
        >>> import gapfit
        >>> analysis = gapfit.analyze(gapfit.example.loan_book(500), "default ~ purpose", family="binomial")
        >>> table = analysis.relativities("informative")
        >>> float(table["ratio"][1]), float(table["rows"][1:].sum())
        (1.0, 500.0)
        """
        from gapfit.effects.relativities import relativities

        return relativities(self._fitted(variant))
