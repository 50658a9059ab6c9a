"""Workers read their shards from the store, and give the numbers of this process."""

import distributed
import pytest

from gapfit.errors import ClusterError
from gapfit.graph.cluster import Cluster
from sharded_tables import book
from small_study import skip_trimmings, walk, write_study


def test_workers_are_sent_no_rows_and_every_stage_is_the_same(farm, tmp_path, monkeypatch):
    skip_trimmings(monkeypatch)
    book(1500).to_csv(tmp_path / "data.csv", index=False)
    keys = {"formula": "amount ~ value + age", "shard_rows": 500, "variants": {"informative": {}, "chained": {"m": 2}}}
    _, local = walk(write_study(tmp_path, **keys))
    sent, scatter = [], distributed.Client.scatter

    def watched(client, pieces, **options):
        sent.extend(bytes(piece) for piece in pieces)
        return scatter(client, pieces, **options)

    monkeypatch.setattr(distributed.Client, "scatter", watched)
    run, remote = walk(write_study(tmp_path, **keys, scheduler=farm.address, store="other"))
    assert not run["pooled"].failures
    assert [step.manifest.checksums for step in remote.values()] == [step.manifest.checksums for step in local.values()]
    values = run["raw"].whole()["amount"].dropna().to_numpy()[::30]
    assert sent and not any(value.tobytes() in piece for piece in sent for value in values)


def test_a_worker_that_lacks_the_store_says_so(farm, tmp_path, monkeypatch):
    skip_trimmings(monkeypatch)
    book(600).to_csv(tmp_path / "data.csv", index=False)
    study = write_study(
        tmp_path, formula="amount ~ value", shard_rows=300, scheduler=farm.address, store="memory://own"
    )
    cluster = Cluster(farm.address)
    monkeypatch.setattr("gapfit.graph.runs.workers_for", lambda _: cluster)
    with pytest.raises(ClusterError, match=r"worker cannot use the store: .* same path on every machine"):
        walk(study, "design")
    cluster._client.close()  # the error's traceback would keep it open
