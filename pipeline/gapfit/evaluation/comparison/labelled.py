"""A frozen scorer's loss on rows whose outcome is known."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gapfit.design.model_frame import Problem, outcome_alone
from gapfit.evaluation.predicted import losses_of
from gapfit.scoring import Scorer
from gapfit.study import Study


def as_compared(scorer: Scorer, predicts: str | None) -> Scorer:
    """The scorer as a comparison judges it: if that `predicts` new groups, then without any group's effects."""
    return replace(scorer, groups=None) if predicts == "new" else scorer


def row_losses(scorer: Scorer, frame: pd.DataFrame, study: Study) -> np.ndarray:
    """The loss that `Comparison.losses` holds, for any scorer on a study's validated rows. Shape (n,).

    It is NaN where a row has no outcome, has an outcome level that the scorer does not know, or is refused.
    """
    response = Problem.bind(frame, outcome_alone(study)).response()
    if scorer.levels:  # these rows may lack a level, which would shift the codes of the later ones
        codes = [scorer.levels.index(level) if level in scorer.levels else np.nan for level in response.levels]
        y = np.array([*codes, np.nan])[np.nan_to_num(response.y, nan=-1).astype(np.intp)]
        response = replace(response, y=y, levels=scorer.levels)
    return losses_of(scorer.family, response, scorer.predict(scorer.encode(frame)), scorer.estimate)
