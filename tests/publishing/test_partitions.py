"""A partition is an ordinary study on some rows, with a champion that no older period replaces."""

import hashlib
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.errors import DataError, GapfitWarning, StudyError
from gapfit.graph import feed
from gapfit.graph.choosing import choose
from gapfit.graph.runs import Run
from gapfit.graph.segments import open_store
from gapfit.publishing.champions import published
from gapfit.publishing.exports import model_sql
from gapfit.publishing.garbage import collect_all
from gapfit.publishing.model import DriftError
from gapfit.publishing.promotion import publish
from gapfit.publishing.registry import promote, read_registry
from gapfit.study import Partition, Source
from small_study import skip_trimmings

MONTHLY = {"column": "day", "start": "2024-01", "window": 2}
SLOPES = {"North": 2.0, "../Côte d'Azur": -1.0}


def book(rows=1200, seed=0):
    rng = np.random.default_rng(seed)
    region, (x, noise) = rng.choice(list(SLOPES), rows), rng.standard_normal((2, rows))
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(rng.integers(0, 121, rows)), "D")
    y = pd.Series(region).map(SLOPES) * x + noise
    return pd.DataFrame({"id": range(rows), "region": region, "day": days, "x": x.round(3), "y": y.round(3)})


@pytest.fixture
def study_on(tmp_path, monkeypatch):
    skip_trimmings(monkeypatch)

    def write(frame, **keys):
        frame.to_csv(tmp_path / "data.csv", index=False)
        usual = {"source": "data.csv", "key": "id", "formula": "y ~ x", "variants": ["informative"]}
        (tmp_path / "study.yaml").write_text(json.dumps(usual | {"comparison": {"folds": 2}} | keys))
        return gapfit.load_study(tmp_path / "study.yaml")

    return write


def fitted(study, **partition):
    run = Run(study.of(Partition(**partition)))
    run.steps = [run.read_source(), *map(run.materialize, list(run.stages)[1:-1])]
    run.finish()
    return run


def test_a_partition_is_the_study_of_its_rows_alone(study_on):
    rows = book()
    run = fitted(study_on(rows, formula="y ~ .", segments="region", periods=MONTHLY), segment="North", period="2024-03")
    own = rows[(rows["region"] == "North") & rows["day"].between("2024-02-01", "2024-03-31")]
    alone = fitted(study_on(own, name="alone"))
    pd.testing.assert_frame_equal(run["pooled"].coefficients, alone["pooled"].coefficients)


def test_other_rows_neither_change_nor_break_a_segment(study_on, monkeypatch):
    rows, parse, parsed = book(), feed.parse, []
    monkeypatch.setattr(feed, "parse", lambda *given: parsed.append(1) or parse(*given))
    fitted(study_on(rows, segments="region"), segment="North")
    broken = book(30, seed=1).assign(region=["West", None] * 15, x=["tbd", *range(28), None])
    study = study_on(pd.concat([rows[:5], broken, rows[5:].replace("North", "NORTH ")]), segments="region")
    run = fitted(study, segment="North")
    assert all(step.reused for step in run.steps)
    assert "'region' is blank in 15 rows (data rows 7, 9," in run.steps[0].description.events[-1].message
    with pytest.raises(DataError, match=r"'tbd' \(data row 6\)"):
        fitted(study, segment="West")
    assert feed.Feed(study).segments() == ["../Côte d'Azur", "North", "West"] and len(parsed) == 2


def test_a_failed_check_numbers_rows_as_the_source_does_today(study_on):
    rows = book(60).assign(region=["a", "b"] * 30, x=1.0 * (np.arange(60) == 9))
    for above, number in ((0, 10), (4, 14)):
        more = pd.concat([rows[:above].assign(region="c"), rows])
        run = Run(study_on(more, segments="region", columns={"x": {"max": 0.5}}).of(Partition(segment="b")))
        run.read_source()
        (check,) = (check for check in run.materialize("validated").description.checks if not check.passed)
        assert f"in 1 row (data row {number})" in check.message
        assert f"such as 1 (data row {number})" in gapfit.GapfitError(run.with_values(check.message)).args[0]


@pytest.mark.parametrize(
    ("values", "columns", "names"),
    [
        (["1", "1.0", " 1", "01", "NA", ""], {}, ["01", "1"]),
        (["Zürich", "Zürich", "ZÜRICH", "Zurich", "a/b", "a_b"], {}, ["Zurich", "Zürich", "a/b", "a_b"]),
        (["NA", "EU", "APAC", "n/a", "-9", "x"], {"missing_codes": [-9, "x"]}, ["APAC", "EU", "NA"]),
        (["a", "A", "A", "con", "..", "日本"], {"levels": ["a", "A"]}, ["..", "A", "a", "con", "日本"]),
    ],
)
def test_segments_are_read_as_levels_are_and_each_has_its_own_folder(study_on, values, columns, names):
    study = study_on(book(6).assign(region=values), segments="region", columns={"region": columns})
    assert feed.Feed(study).segments() == names
    homes = {open_store(study.of(Partition(segment=name))).home.lower() for name in names}
    assert len(homes) == len(names) and all(home.isascii() and home.count("/") == 3 for home in homes)


def test_a_segments_folder_never_moves(study_on):
    study = study_on(book(6), segments="region").of(Partition(segment="Côte  d'Azur"))
    hashed = hashlib.sha256("region/côted'azur".encode()).hexdigest()[:10]
    assert open_store(study).home == f"studies/study/segments/coted-azur_{hashed}"


@pytest.mark.parametrize(
    ("days", "settings", "numbers"),
    [
        (["2024-01-31 23:30Z", "2024-01-31 23:30", "2024-02-01T00:30+02:00"], {"timezone": "Europe/Paris"}, [1, 0, 0]),
        (["2023-12", "202402", "20240301", "2025"], {}, [-1, 1, 2, 12]),
        (["01/02/2024", "13/04/2024", "31/12/2023"], {"every": "quarter"}, [0, 1, -1]),
        (["2024-01-07 23:59", "2024-01-08", "2023-12-31"], {"every": "week"}, [0, 1, -1]),
    ],
)
def test_each_row_falls_in_its_period(study_on, days, settings, numbers):
    rows = feed.Feed(
        study_on(
            book(len(days)).assign(day=days, region=range(len(days))), segments="region", periods=MONTHLY | settings
        )
    ).rows
    assert [rows.periods(str(at)).item() for at in range(len(days))] == numbers


def test_which_periods_are_run(study_on):
    rows = book(200)
    rows = rows[(rows["region"] == "North") | (rows["day"].dt.month == 3)].astype({"day": str})
    rows = feed.Feed(study_on(rows, segments="region", periods=MONTHLY)).rows
    assert list(map(str, choose(rows)[0])) == ["../Côte d'Azur, 2024-03-01", "North, 2024-04-01"]
    chosen, notes = choose(rows, period="..2024-02")
    assert list(map(str, chosen)) == ["North, 2024-01-01", "North, 2024-02-01"] and "and 1 later period" in notes[0]
    for period, words in (("2999", "has not ended"), ("2023-12", "the first starts"), ("May", "is no date")):
        with pytest.raises(StudyError, match=words):
            choose(rows, ["north"], period)


def test_late_rows_are_run_in_the_period_that_a_schedule_runs_or_the_champion_has(study_on):
    study = study_on(book(200), periods=MONTHLY | {"window": None})
    assert choose(feed.Feed(study).rows)[0] == [Partition(period=study.periods.latest())]
    rows = feed.Feed(study_on(book(200), periods=MONTHLY)).rows  # they end in April, long before the latest window
    assert choose(rows, until=lambda _: "2024-06-01")[0] == [Partition(period="2024-05")]
    assert choose(rows, period="2024-04..", until=lambda _: "2024-06-01")[0][-1] == Partition(period="2024-05")


def test_no_order_of_backfill_leaves_an_older_champion(study_on):
    study = study_on(book().assign(y=lambda rows: rows["x"] + np.sin(rows["id"] ** 2)), periods=MONTHLY)
    runs, began = [fitted(study, period=f"2024-0{month}") for month in (2, 3, 4)], time.time()
    orders = [*itertools.permutations(runs), None]
    for at, order in enumerate(orders):
        for run in runs:  # the results are in memory, so only the registry is new
            run.store = open_store(study).within(str(at))
            run._manifests = {}
        if order:  # each began before the one that was published before it
            decisions = [publish(run, began - delay) for delay, run in enumerate(order)]
            assert all(decision.checks[-1].passed for decision in decisions)
        else:
            with ThreadPoolExecutor(3) as pool:
                list(pool.map(publish, runs))
        registry = read_registry(runs[0].store)
        assert registry.last(registry.champion).period == "2024-04-01" and len(registry.versions) == 3


def test_a_rollback_outlasts_backfills_and_slow_runs(study_on):
    study, began = study_on(book().query("region == 'North'"), periods=MONTHLY), time.time() - 5
    assert [publish(fitted(study, period=p)).action for p in ("2024-01", "2024-03")] == ["published"] * 2
    promote(open_store(study), "v1")
    assert [publish(fitted(study, period=p)).action for p in ("2024-02", "2024-03")] == ["backfilled", "unchanged"]
    assert publish(fitted(study, period="2024-04"), began).action == "held"
    assert read_registry(open_store(study)).champion == "v1"
    assert publish(fitted(study, period="2024-04")).action == "published"


def test_a_champion_from_before_periods_waits_for_a_person(study_on):
    publish(fitted(study_on(rows := book(400).query("region == 'North'"))))
    study = study_on(rows, periods=MONTHLY | {"window": 3})
    assert publish(fitted(study, period="2024-03")).action == "held"
    promote(open_store(study), "v2")
    assert publish(fitted(study, period="2024-02")).action == "backfilled"


@pytest.mark.parametrize("key", ["id", None])
def test_rows_that_a_window_rolls_past_are_not_lost(study_on, key):
    rows = book(2400).query("region == 'North'").assign(x=lambda rows: rows["x"].round())
    rows.loc[rows["day"].dt.month == 4, "x"] = np.where(np.arange((rows["day"].dt.month == 4).sum()) % 2, np.nan, 1)
    study = study_on(rows, key=key, periods=MONTHLY | {"window": 1}, comparison={})
    decisions = [publish(fitted(study, period=f"2024-0{month}")) for month in (2, 3, 4)]
    assert [decision.action for decision in decisions] == ["published", "published", "blocked"], decisions[1].reason
    assert f"on {(rows['day'].dt.month == 3).sum()} new rows" in decisions[1].reason


def test_each_row_is_scored_by_its_own_segment_or_visibly_not(study_on, tmp_path, monkeypatch):
    monkeypatch.setattr("gapfit.ingest.replay._BATCH_CELLS", 1)
    study = study_on(pd.concat([book(), book(1).assign(region="Tiny", id=-1)]), segments="region")
    for name in SLOPES:
        publish(fitted(study, segment=name))
    Run(study.of(Partition(segment="Tiny"))).read_source()
    collect_all(open_store(study))
    model, new = gapfit.load_model(tmp_path / ".gapfit"), book(2500, seed=1).set_axis(np.arange(2500)[::-1] // 2)
    expected = np.where(new["region"] == "North", *(model[name].score(new)["prediction"] for name in SLOPES))
    assert np.corrcoef(expected, new["region"].map(SLOPES) * new["x"])[0, 1] > 0.99
    new["region"] = new["region"].str.upper()
    new.iloc[[1, 1500, 2499], 1], expected[[1, 1500, 2499]] = ["Mars", None, "Tiny"], np.nan
    with pytest.warns(GapfitWarning, match=r"no score for 3 rows \(data rows 2, 1501, 2500\)"):
        scores = model.score(new)
    np.testing.assert_array_equal(scores["prediction"], expected)
    assert scores.index.equals(new.index) and list(scores) == ["id", "region", "prediction", "model_version", "flags"]
    flags = scores["flags"][scores["prediction"].isna().to_numpy()]
    assert all(why in flag for why, flag in zip(("unknown", "blank", "no champion"), flags, strict=True))

    new.to_csv(tmp_path / "new.csv", index=False)
    scored = published(study).score_to(Source(path=str(tmp_path / "new.csv")), tmp_path / "out.parquet")
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "out.parquet")["prediction"], expected)
    assert (scored.n_rows, scored.n_unscored, scored.versions) == (2497, 3, dict.fromkeys(SLOPES, "v1"))
    in_sql = duckdb.sql(f"SELECT {model_sql(model)[1]} AS p FROM '{tmp_path / 'new.csv'}' ORDER BY id").fetchnumpy()
    np.testing.assert_allclose(np.ma.filled(in_sql["p"], np.nan), expected)
    with pytest.raises(DriftError, match="For 'North': x is missing"):
        model.score(new.assign(x=new["x"].mask(new["region"] == "NORTH")))
    with pytest.raises(DataError, match=r"Nothing was scored.*'Mars'"):
        model.score(new.assign(region="Mars"))


def test_a_run_and_a_version_name_their_own_bytes(study_on, tmp_path):
    study, path = study_on(book(300)), tmp_path / "data.csv"
    first = hashlib.sha256(path.read_bytes()).hexdigest()
    publish(fitted(study))
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    run, later = fitted(study), Run(study)
    later.pin(run.versions()["raw"])
    assert run.steps[0].reused and publish(run).action == "unchanged"
    assert run.provenance.sha256 == later.provenance.sha256 == hashlib.sha256(path.read_bytes()).hexdigest() != first
    kept = gapfit.load_model(study).release.provenance
    assert (kept.address, kept.sha256) == (str(path), first) and read_registry(run.store).history[0].provenance == kept


def test_analyze_gives_an_analysis_for_each_partition():
    rows = book().assign(y=lambda rows: rows["y"].mask((rows["region"] != "North") & (rows["day"] < "2024-02")))
    settings = {"segments": "region", "periods": MONTHLY, "variants": ["listwise"], "key": "id"}
    analyses = gapfit.analyze(rows, "y ~ .", **settings)
    with pytest.warns(GapfitWarning, match="Azur, 2024-01-01. failed"):
        slopes = analyses.tidy().query("term == 'x'")
    assert len(analyses) == len(slopes) + 1 == 8
    np.testing.assert_allclose(slopes["estimate"], slopes["segment"].map(SLOPES), atol=4 * slopes["std_error"].max())
    one = gapfit.analyze(rows, "y ~ .", **settings, partition={"segment": "north", "period": "2024-03"})
    pd.testing.assert_frame_equal(one.tidy(), analyses["North", "2024-03"].tidy())
    with pytest.raises(StudyError, match="a model for each segment"):
        gapfit.impute(rows, segments="region")
