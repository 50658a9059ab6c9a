"""Format numbers and names for tables, plots and messages. NaN is shown as a dash."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

NONE = "–"

_WRITTEN = range(-4, 13)  # the powers of ten that need no exponent: money, in any currency
_WHOLE_PART = re.compile(r"(?<![\d.])\d{4,}")
_ROWS_NAMED = 5
_DATA_ROWS = re.compile(r"(?<=data row )\d+(?:,\d{3})*|(?<=data rows )\d+(?:, \d+)*")

_METRICS = {
    "ks": "KS",
    "aic": "AIC",
    "bic": "BIC",
    "auc": "AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "mse": "MSE",
    "r_squared": "R²",
}


def number(value: float, digits: int = 4) -> str:
    """Significant digits, with an exponent only where zeros would be too many to count.

    Examples
    --------
    >>> [number(value) for value in (12345.678, -0.5, 0.00012344, 5.6e-6)]
    ['12,346', '−0.5000', '0.0001234', '5.600e−6']
    """
    if math.isnan(value):
        return NONE
    if math.isinf(value) or value == 0:
        text = f"{value + 0.0:g}".replace("inf", "∞")
    else:
        mantissa, power = f"{value:.{digits - 1}e}".split("e")
        text = f"{value:,.{max(digits - 1 - int(power), 0)}f}" if int(power) in _WRITTEN else f"{mantissa}e{int(power)}"
    return text.replace("-", "−")


def short(value: float, digits: int = 6) -> str:
    """A `number` with no zeros after its last digit, for one that is exact, such as a setting or a tick.

    Examples
    --------
    >>> [short(value) for value in (2_500_000, -0.5, 5e-7)]
    ['2,500,000', '−0.5', '5e−7']
    """
    return re.sub(r"(\.\d*?[1-9])0+(?=e|$)|\.0+(?=e|$)", r"\1", number(value, digits))


def fixed(value: float, decimals: int = 2) -> str:
    """A fixed number of decimals, for a figure whose scale is known, such as an effect size."""
    return f"{value:z,.{decimals}f}".replace("-", "−") if math.isfinite(value) else number(value)


def with_thousands(labels: Sequence[str]) -> list[str]:
    """One variable's labels, with separators in their numbers. Under five digits they may be years, so none get any.

    Examples
    --------
    >>> with_thousands(["below 9500", "from 9500 to below 12000.12345"]), with_thousands(["2024", "0.12345"])
    (['below 9,500', 'from 9,500 to below 12,000.12345'], ['2024', '0.12345'])
    """
    if not any(len(digits) > 4 for label in labels for digits in _WHOLE_PART.findall(label)):
        return list(labels)
    return [_WHOLE_PART.sub(lambda digits: f"{int(digits[0]):,}", label) for label in labels]


def percent(share: float) -> str:
    """A share as a percentage, never rounded to 0% or 100%."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return NONE if math.isnan(share) else f"{fixed(100 * share, 1)}%"


def confidence(level: float) -> str:
    """The level of an interval, such as 95% or 99.9%."""
    return f"{100 * level:.10g}%"


def p_value(value: float) -> str:
    """A p-value to three decimals, or <0.001."""
    return "<0.001" if value < 0.001 else fixed(value, 3)


def counted(count: int, noun: str) -> str:
    """A count with its noun in the right number: `1 row`, `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def data_rows(positions: "np.ndarray", count: int | None = None) -> str:
    """The first few of some rows, or of `count` rows, numbered from 1 after the header.

    Examples
    --------
    >>> import numpy as np
    >>> data_rows(np.array([2])), data_rows(np.arange(0, 16, 2))
    ('data row 3', 'data rows 1, 3, 5, 7, 9 and 3 more')
    """
    shown = [str(position + 1) for position in positions[:_ROWS_NAMED].tolist()]
    more = (count or len(positions)) - len(shown)
    return f"data row{'s' * (len(shown) > 1)} {', '.join(shown)}" + f" and {more:,} more" * (more > 0)


def renumbered(message: str, positions: "np.ndarray | None") -> str:
    """A message about some of a source's rows, with each data row that it names numbered as in the source."""
    if positions is None:
        return message

    def in_source(found: re.Match[str]) -> str:
        numbers = [int(each.replace(",", "")) for each in found[0].split(", ")]
        return ", ".join(str(positions[n - 1] + 1 if 0 < n <= len(positions) else n) for n in numbers)

    return _DATA_ROWS.sub(in_source, message)


def in_words(name: str) -> str:
    """The name of a check, a metric or a statistic, as a heading."""
    return _METRICS.get(name, name.replace("_", " ").capitalize())
