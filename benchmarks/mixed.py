"""Mixed models: agreement with lme4, speed, growth, coverage, credibility, and the profile's false alarms.

python -m benchmarks.mixed {lme4,speed,growth,interfaces,coverage,imputed,noise,alarms} [--first SEED] [--count N]

`lme4` and `speed` need Debian's r-cran-lme4. Times are CPU seconds on one thread.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import gapfit
from gapfit.design.model_frame import Problem
from gapfit.errors import FitError
from gapfit.fitting import Fitter, variants_of
from gapfit.imputation import Imputed
from gapfit.models.links import INVERSE_LINKS

MODELS = [("gaussian", "identity")] * 3 + [("poisson", "log")] * 2
MODELS += [("binomial", link) for link in ("logit", "logit", "probit", "cloglog")]


@dataclass(frozen=True)
class Case:
    """A table, the study that fits it, and the true value of each term."""

    frame: pd.DataFrame
    study: dict[str, Any]
    truth: dict[str, float]

    def fit(self, variant: str = "listwise") -> tuple[gapfit.Analysis, float]:
        """The analysis, and the seconds that it took from the DataFrame to the table of terms."""
        start = time.process_time()
        analysis = gapfit.analyze(self.frame, **self.study, variants=[variant])
        analysis.tidy()
        return analysis, time.process_time() - start

    def fit_alone(self) -> float:
        """The seconds for what lme4 does too: from the DataFrame to the estimates, with no check of the data."""
        start, study = time.process_time(), gapfit.load_study(self.study)
        Fitter(Problem.bind(self.frame, study), variants_of(study)["listwise"], Imputed()).fit()
        return time.process_time() - start


def make_case(
    rng: np.random.Generator,
    model: tuple[str, str],
    sizes: np.ndarray,
    spreads: tuple[float, ...],
    slopes: int = 2,
    weighted: bool = False,
) -> Case:
    """Groups of some `sizes`, with a predictor `c` of the group's own, and one of the `spreads` for each effect."""
    (family, link), q = model, len(spreads)
    g = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    n, correlation = len(g), rng.uniform(-0.45, 0.8)
    frame = pd.DataFrame(
        {f"x{j}": rng.normal(size=n) + 0.5 * rng.normal(size=len(sizes))[g] for j in range(1, slopes + 1)}
    )
    frame["c"] = rng.normal(size=len(sizes))[g]
    truth = {name: rng.uniform(-0.8, 0.8) / np.sqrt(slopes) for name in frame}
    labels = ["Intercept", *frame.columns[: q - 1]]
    effects = rng.multivariate_normal(np.zeros(q), correlation + (1 - correlation) * np.eye(q), len(sizes)) * spreads
    eta = (
        frame.to_numpy() @ list(truth.values()) - 0.5 + effects[g, 0] + (effects[g, 1:] * frame[labels[1:]]).sum(axis=1)
    )
    study = {
        "formula": f"y ~ {' + '.join(frame)} + ({' + '.join(['1', *labels[1:]])} | g)",
        "family": family,
        "link": link,
    }
    frame["g"], frame["w"], frame["t"] = g, 1.0, 1.0
    if weighted and link in ("log", "cloglog"):
        frame["t"], study["exposure"] = rng.uniform(0.2, 3, n), "t"
    elif weighted:
        frame["w"], study["weights"] = rng.integers(1, 4, n), "w"
    mean = INVERSE_LINKS[link]((eta + np.log(frame["t"])).to_numpy())
    if family == "gaussian":
        frame["y"], truth["sd(Residual)"] = rng.normal(mean, frame["w"] ** -0.5), 1.0
    else:
        frame["y"] = rng.poisson(mean) if family == "poisson" else rng.binomial(1, mean)
    truth |= {f"sd({label} | g)": spread for label, spread in zip(labels, spreads, strict=True)}
    if q > 1 and all(spreads):
        truth["cor(Intercept, x1 | g)"] = correlation
    return Case(frame, study, truth)


def random_case(seed: int) -> Case:
    """Any family and link, 15 to 200 groups of unequal sizes, up to two random slopes, and variances from none."""
    rng = np.random.default_rng(seed)
    q, groups = rng.choice([1, 2, 3], p=[0.5, 0.4, 0.1]), int(np.exp(rng.uniform(np.log(15), np.log(200))))
    sizes = 1 + rng.negative_binomial(2, 2 / (2 + rng.uniform(3 * q, 20)), groups)
    spreads = tuple(rng.choice([0, 0.1, 0.3, 0.6, 1.2], q) / np.arange(1, q + 1))
    return make_case(rng, MODELS[rng.integers(len(MODELS))], sizes, spreads, rng.integers(2, 5), rng.random() < 0.4)


def beside_lme4(cases: list[Case], precise: bool = False) -> pd.DataFrame:
    """For each case that both fit: the differences from lme4, in units of our errors, and both times.

    lme4 is timed with its defaults. If `precise`, the differences are from a second fit with tight tolerances.
    """
    rows = []
    with TemporaryDirectory() as folder:
        pd.DataFrame([{"name": i, **case.study} for i, case in enumerate(cases)]).to_csv(Path(folder, "jobs.csv"))
        for i, case in enumerate(cases):
            case.frame.to_csv(Path(folder, f"{i}.csv"), index=False)
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), folder, str(precise)], check=True)
        for i, case in enumerate(cases):
            case.fit_alone()  # loads the libraries and compiled kernels
            case.fit()
            (analysis, seconds), row = case.fit(), {"family": case.study["family"], "link": case.study["link"]}
            if (path := Path(folder, f"{i}_fit.csv")).exists():
                theirs, estimate = pd.read_csv(path), analysis.fits("listwise").estimates[0]
                ours, fixed = analysis.tidy()[: len(theirs)], theirs["std_error"].notna()
                apart = (ours["estimate"] - theirs["estimate"]).abs()
                row |= {
                    "coefficient": (apart / ours["std_error"])[fixed].max(),
                    "error": (theirs["std_error"] / ours["std_error"] - 1).abs().max(),
                    "sd": apart[~fixed].max(),
                    "loglik": estimate.statistics["loglik"] - theirs["loglik"][0],
                    "warned": theirs["warned"][0],
                    "lme4": theirs["seconds"][0],
                }
            rows.append(
                row
                | {
                    "gapfit": case.fit_alone(),
                    "analyze": seconds,
                    "rows": len(case.frame),
                    "groups": case.frame["g"].nunique(),
                }
            )
    table = pd.DataFrame(rows)
    return table.assign(ratio=table["lme4"] / table["gapfit"])


def lme4(seeds: range) -> pd.DataFrame:
    """Agreement is within 0.01 errors in a coefficient and 2% in its error. Else the higher likelihood is right."""
    table = beside_lme4([random_case(seed) for seed in seeds], precise=True)
    table["agree"] = (table["coefficient"] < 0.01) & (table["error"] < 0.02) & (table["sd"] < 0.005)
    table["lme4 failed"] = table["lme4"].isna()
    table["ours higher"], table["lme4 higher"] = ~table["agree"] & (table["loglik"] > 1e-5), table["loglik"] < -1e-5
    print(table.set_axis(seeds).query("not agree").to_string(float_format="{:.3g}".format), end="\n\n")
    groups = table.groupby("family")
    counts = groups[["agree", "ours higher", "lme4 higher", "lme4 failed"]].sum()
    return pd.concat([groups.size().rename("problems"), counts, groups["ratio"].agg(["median", "min"])], axis=1)


def _sized(seed: int, model: tuple[str, str], rows: int, groups: int, q: int) -> Case:
    rng = np.random.default_rng(seed)
    return make_case(rng, model, 1 + rng.multinomial(rows - groups, np.full(groups, 1 / groups)), (0.5, 0.25)[:q], 7)


_USUAL = [("gaussian", "identity"), ("binomial", "logit"), ("poisson", "log")]


def speed(seeds: range) -> pd.DataFrame:
    """Eight slopes, with a random intercept and then with a random slope too."""
    shapes = [(model, 50_000, 2_000, 1) for model in _USUAL] + [(model, 5_000, 200, 2) for model in _USUAL]
    table = beside_lme4([_sized(seeds[0], *shape) for shape in shapes])
    return table.assign(effects=[shape[-1] for shape in shapes]).drop(columns=["link", "warned"])


def growth(seeds: range) -> pd.DataFrame:
    """Seconds for eight slopes and a random intercept and slope, as the rows and the groups grow."""
    shapes = [(10_000, 1_000), (100_000, 10_000), (1_000_000, 1_000), (1_000_000, 10_000), (1_000_000, 100_000)]
    for model in _USUAL:
        _sized(seeds[0], model, 1_000, 100, 2).fit()
    times = {model[0]: [_sized(seeds[0], model, *shape, 2).fit()[1] for shape in shapes] for model in _USUAL}
    return pd.DataFrame(times, pd.MultiIndex.from_tuples(shapes, names=["rows", "groups"]))


def interfaces(seeds: range) -> pd.DataFrame:
    """A new process's seconds for 50,000 Poisson rows in 2,000 groups, from a file to the comparison and the report."""
    case, seconds = _sized(seeds[0], _USUAL[2], 50_000, 2_000, 1), {}
    study = case.study | {"variants": ["informative"]}
    job = "dagster_gapfit.build_definitions('study.yaml').resolve_job_def('study_retrain')"
    ways = {
        "Python": ["-c", f"import gapfit; gapfit.analyze(gapfit.read('rows.csv'), **{study}).report()"],
        "gapfit run": ["-m", "dagster_gapfit.cli", "run", "study.yaml"],
        "Dagster job": ["-c", f"import dagster_gapfit; {job}.execute_in_process()"],
    }
    for name, arguments in ways.items():
        with TemporaryDirectory() as folder:
            case.frame.to_csv(Path(folder, "rows.csv"), index=False)
            Path(folder, "study.yaml").write_text(json.dumps(study | {"source": "rows.csv"}))
            start = sum(os.times()[2:4])
            subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
            seconds[name] = sum(os.times()[2:4]) - start
    return pd.Series(seconds).to_frame("seconds")


def coverage(seeds: range, variant: str = "listwise") -> pd.DataFrame:
    """The percentage of 95% intervals that cover, with 30 groups of 2 to 60 rows and weak to strong clustering.

    With `chained`, a third of `x1` is missing at random given the outcome.
    """
    covered = defaultdict(list)
    for seed in seeds:
        for model in _USUAL:
            rng = np.random.default_rng([seed, _USUAL.index(model)])
            spreads = (rng.choice([0.1, 0.3, 0.8]), rng.choice([0.1, 0.3]))[: rng.integers(1, 3)]
            case = make_case(rng, model, np.exp(rng.uniform(np.log(2), np.log(61), 30)).astype(int), spreads)
            if variant != "listwise":
                high = case.frame["y"] > case.frame["y"].mean()
                case.frame.loc[rng.random(len(high)) < np.where(high, 0.5, 0.2), "x1"] = np.nan
            try:
                table = gapfit.analyze(
                    case.frame, **case.study, variants={variant: {"m": 10} if variant == "chained" else {}}
                )
                terms = table.tidy().set_index("term")
            except FitError:
                covered[model[0], "failed"].append(True)
                continue
            for term, value in case.truth.items():
                if term != "x2" and not np.isnan(terms.loc[term, "estimate"]):
                    covered[model[0], term].append(terms.loc[term, "conf_low"] <= value <= terms.loc[term, "conf_high"])
    return pd.Series({key: f"{100 * np.mean(each):.1f} of {len(each)}" for key, each in covered.items()}).unstack(0)


def imputed(seeds: range) -> pd.DataFrame:
    """`coverage` after multiple imputation."""
    return coverage(seeds, "chained")


def noise(seeds: range) -> pd.DataFrame:
    """20,000 policies with about 1,400 claims, and a postcode of 300 levels that has no effect: the means.

    The overdispersed policies have 7 times the claims, from a negative binomial of shape 0.2.
    """
    rows = []
    for counts, seed in product(("Poisson", "overdispersed"), seeds):
        rng, n = np.random.default_rng(seed), 20_000
        frame = pd.DataFrame(
            {"x": rng.normal(size=n), "t": rng.uniform(0.05, 1, n), "postcode": rng.integers(300, size=n)}
        )
        proneness = 1 if counts == "Poisson" else 7 * rng.gamma(0.2, 5, n)
        frame["y"] = rng.poisson(proneness * frame["t"] * np.exp(-2 + 0.2 * frame["x"]))
        for name, term in {"left out": "", "random": "+ (1 | postcode)", "fixed": "+ C(postcode)"}.items():
            analysis = gapfit.analyze(frame, f"y ~ x {term}", family="poisson", exposure="t", variants=["informative"])
            policies = pd.DataFrame({"x": 0.0, "t": 1.0, "postcode": range(300)})
            rates = analysis.scorer().score(policies)["prediction"]
            held_out = analysis.comparison().side_by_side().loc["all", "informative"]
            ends = {
                "lowest relativity": rates.min() / rates.median(),
                "highest relativity": rates.max() / rates.median(),
            }
            rows.append({"counts": counts, "postcode": name, **ends, **held_out[["deviance", "calibration_slope"]]})
    return pd.DataFrame(rows).groupby(["counts", "postcode"], sort=False).mean()


def alarms(seeds: range) -> pd.DataFrame:
    """The percentage of profiles that find a pattern, at 5%, in 15 to 200 clusters. Only the last holes have one."""
    found = defaultdict(list)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        sizes = 1 + rng.negative_binomial(
            2, 2 / (2 + rng.uniform(3, 40)), int(np.exp(rng.uniform(np.log(15), np.log(200))))
        )
        frame = make_case(rng, _USUAL[seed % 3], sizes, (rng.uniform(0, 1), rng.uniform(0, 0.4)), 3).frame
        g, own = frame["g"].to_numpy(), rng.random(len(sizes))
        mechanisms = {
            "random rows": ("x1", rng.random(len(g)) < 0.25),
            "whole clusters": ("c", own[g] < 0.25),
            "a rate for each cluster": ("x1", rng.random(len(g)) < own[g] ** 3),
            "random drop-out": ("y", frame.groupby("g").cumcount() > 2 * own[g] * sizes[g]),
            "likelier where x2 is high": ("x1", rng.random(len(g)) < INVERSE_LINKS["logit"](0.5 * frame["x2"] - 1)),
        }
        for name, (column, holes) in mechanisms.items():
            for kind, cluster in (("clusters ignored", None), ("with cluster", "g")):
                holed = frame.assign(**{column: frame[column].mask(holes)})
                profile = gapfit.analyze(
                    holed, "y ~ x1 + x2 + x3 + c", cluster=cluster, variants=["listwise"]
                ).profile()
                found[name, f"verdict, {kind}"].append("are not completely at random" in profile.verdict)
                found[name, f"Little, {kind}"].append(
                    profile.little.p_value is not None and profile.little.p_value < 0.05
                )
    return pd.Series({key: 100 * np.mean(each) for key, each in found.items()}).unstack(sort=False)


def main() -> None:
    parts = {part.__name__: part for part in (lme4, speed, growth, interfaces, coverage, imputed, noise, alarms)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    asked = parser.parse_args()
    with threadpool_limits(1):
        table = parts[asked.part](range(asked.first, asked.first + asked.count))
    print(table.to_string(float_format="{:.4g}".format))


if __name__ == "__main__":
    main()
