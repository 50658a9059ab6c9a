"""The dtype of text, the same under pandas 2 and 3."""

import numpy as np
import pandas as pd

TEXT = pd.StringDtype("pyarrow_numpy") if pd.__version__.startswith("2.2.") else pd.StringDtype("pyarrow", np.nan)
"""Arrow strings with NaN for a blank: what pandas 3 calls "str". Under pandas 2, that name turns a blank into "nan"."""
