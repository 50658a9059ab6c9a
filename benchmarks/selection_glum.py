"""Time glum's cross-validated lasso on a folder that benchmarks/selection.py wrote. It does not import gapfit."""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressorCV
from sklearn.model_selection import PredefinedSplit

if __name__ == "__main__":
    folder, family = Path(sys.argv[1]), sys.argv[2]
    rows = pd.read_csv(folder / "rows.csv")
    x, times = np.fromfile(folder / "x.bin").reshape(-1, len(rows)).T, []
    while sum(times) < 2:
        start = time.process_time()
        model = GeneralizedLinearRegressorCV(
            family=family,
            l1_ratio=1,
            scale_predictors=True,
            min_alpha_ratio=1e-4 if len(x) > x.shape[1] else 1e-2,
            cv=PredefinedSplit(rows["fold"]),
        ).fit(x, rows["y"], offset=rows.get("offset"))
        times.append(time.process_time() - start)
    print(min(times), model.alpha_)
