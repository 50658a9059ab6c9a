"""Times that were read as numbers or as text."""

import re

import pandas as pd

from gapfit.study.columns import label
from gapfit.study.partitions import day_of

_SPELLINGS = {r"(19|20)\d{6}": "%Y%m%d", r"(19|20)\d{4}": "%Y%m", r"\d{4}-\d\d": "%Y-%m", r"\w{3} \d{4}": "%b %Y"}
_QUARTER = r"\d{4}-?[qQ][1-4]"


def as_dates(values: pd.Series) -> pd.Series:
    """Dates, if all the values are written like one of 20240315, 202403, 2024-03, Mar 2024 and 2024Q1. Else as is."""
    if values.dtype.kind == "M" or not (present := values.notna().to_numpy()).any():
        return values
    first = label(values.iloc[present.argmax()])
    spelling = next((spelling for shape, spelling in _SPELLINGS.items() if re.fullmatch(shape, first)), None)
    if not (spelling or re.fullmatch(_QUARTER, first)):
        return values
    codes, distinct = pd.factorize(values)
    texts = [label(value) for value in distinct]
    try:
        days = pd.to_datetime(texts if spelling else list(map(day_of, texts)), format=spelling)
    except ValueError:
        return values
    return pd.Series(days[codes], values.index).where(present)
