"""Two worker processes give the numbers of this one."""

import gc

import distributed
import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit.errors import FitError
from gapfit.example import loan_book
from gapfit.graph.cluster import Cluster
from graph.cluster import tasks
from small_study import skip_trimmings, table, walk, write_study
from ui_driver import wait_for


def checksums(steps):
    return {name: step.manifest.checksums for name, step in steps.items()}


def test_every_stage_is_the_same_bit_for_bit(farm, tmp_path, monkeypatch):
    skip_trimmings(monkeypatch)
    loan_book(1_500).to_csv(tmp_path / "data.csv", index=False)
    keys = {
        "formula": "default ~ log(income) + debt_to_income + credit_score + home",
        "family": "binomial",
        "columns": {"income": {"min": 1}},
        "variants": {"informative": {}, **{method: {"m": 3} for method in ("chained", "pmm", "mcmc", "propensity")}},
        "comparison": {"folds": 2, "iterations": 2},
        "simulation": {"repetitions": 2, "m": 2, "max_rows": 300},
    }
    _, local = walk(write_study(tmp_path, **keys), "simulation")
    with distributed.get_task_stream(farm.client) as stream:
        run, remote = walk(write_study(tmp_path, **keys, scheduler=farm.address, store="other"), "simulation")
    assert not run["pooled"].failures and not run["comparison"].failures
    assert checksums(remote) == checksums(local)
    done = [task["worker"] for task in stream.data if task["key"].startswith("_run")]
    assert len(done) == 4 * (3 + 2) + 2 + 2 and len(set(done)) == 2  # imputations and later fits, folds, repetitions


def test_the_table_goes_once_to_each_worker_and_is_freed_afterwards(farm, monkeypatch):
    frame, sent, scatter = table(rows=3_000), [], distributed.Client.scatter

    def counting(client, pieces, workers, **options):
        sent.extend((workers[0], piece) for piece in pieces)
        return scatter(client, pieces, workers=workers, **options)

    monkeypatch.setattr(distributed.Client, "scatter", counting)
    variants = {"chained": {"m": 6}, "pmm": {"m": 6}, "mcmc": {"m": 6}}
    analysis = gapfit.analyze(frame, "y ~ x + z", variants=variants, scheduler=farm.address)
    assert analysis.tidy()["variant"].nunique() == 3
    for _, column in frame.items():
        holders = [to for to, piece in sent if np.shape(piece) == (3_000,) and np.array_equal(piece, column, True)]
        assert sorted(holders) == sorted(farm.client.nthreads())
    assert max(len(piece) for _, piece in sent if isinstance(piece, bytes)) < 3_000 * 8
    del analysis
    wait_for(lambda: gc.collect() >= 0 and not any(farm.client.has_what().values()), 20, pause=0.5)


def test_blas_has_one_thread_while_any_task_runs(farm):
    assert list(Cluster(farm.address).map(tasks.blas_threads, None, range(12), 0)) == [{1}] * 12


def test_few_results_are_made_ahead_of_their_turn(farm, tmp_path):
    for item, result in enumerate(Cluster(farm.address).map(tasks.noted, tmp_path, range(30), 0)):
        assert result == item and len(list(tmp_path.iterdir())) <= item + 2 * 3


def test_a_task_s_error_comes_back_as_it_is(farm):
    with pytest.raises(FitError, match="No answer for 0"):
        list(Cluster(farm.address).map(tasks.refused, None, range(3), 0))


def test_a_worker_killed_midway_changes_nothing(farm, monkeypatch):
    """Last, since the others need both workers."""
    frame, run = table(rows=3_000), Cluster._submit
    counted = []

    def kill_at_the_eighth(cluster, worker, *arguments):
        future = run(cluster, worker, *arguments)
        counted.append(worker)
        if len(counted) == 8:
            farm.kill(worker)
        return future

    monkeypatch.setattr(Cluster, "_submit", kill_at_the_eighth)
    variants = {"chained": {"m": 12}}
    remote = gapfit.analyze(frame, "y ~ x + z", variants=variants, scheduler=farm.address).tidy()
    assert len(farm.client.nthreads()) == 1
    pd.testing.assert_frame_equal(
        remote, gapfit.analyze(frame, "y ~ x + z", variants=variants).tidy(), check_exact=True
    )
