"""Format numbers and names for tables, plots and messages. NaN is shown as a dash."""

import math

NONE = "–"

_METRICS = {"auc": "AUC", "rmse": "RMSE", "mae": "MAE", "mse": "MSE", "r_squared": "R²"}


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
        text = f"{value:,.{max(digits - 1 - int(power), 0)}f}" if -5 < int(power) < 9 else f"{mantissa}e{int(power)}"
    return text.replace("-", "−")


def fixed(value: float, decimals: int = 2) -> str:
    """A fixed number of decimals, for a figure whose scale is known, such as an effect size."""
    return f"{value:z,.{decimals}f}".replace("-", "−") if math.isfinite(value) else number(value)


def percent(share: float) -> str:
    """A share as a percentage, never rounded to 0% or 100%."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return NONE if math.isnan(share) else f"{fixed(100 * share, 1)}%"


def p_value(value: float) -> str:
    """A p-value to three decimals, or <0.001."""
    return "<0.001" if value < 0.001 else fixed(value, 3)


def counted(count: int, noun: str) -> str:
    """A count with its noun in the right number: `1 row`, `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_words(name: str) -> str:
    """The name of a check, a metric or a statistic, as a heading."""
    return _METRICS.get(name, name.replace("_", " ").capitalize())
