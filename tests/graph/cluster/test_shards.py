"""Workers read their shards from the store, and give the numbers of this process."""

import distributed

from sharded_tables import book
from small_study import skip_trimmings, walk, write_study


def test_workers_are_sent_no_rows_and_every_stage_is_the_same(farm, tmp_path, monkeypatch):
    skip_trimmings(monkeypatch)
    book(6000).to_csv(tmp_path / "data.csv", index=False)
    keys = {"formula": "amount ~ value + age", "shard_rows": 2000, "variants": {"informative": {}, "chained": {"m": 2}}}
    _, local = walk(write_study(tmp_path, **keys))
    sent, scatter = [], distributed.Client.scatter

    def watched(client, pieces, **options):
        sent.extend(memoryview(piece).nbytes for piece in pieces)
        return scatter(client, pieces, **options)

    monkeypatch.setattr(distributed.Client, "scatter", watched)
    run, remote = walk(write_study(tmp_path, **keys, scheduler=farm.address, store="other"))
    assert not run["pooled"].failures
    assert [step.manifest.checksums for step in remote.values()] == [step.manifest.checksums for step in local.values()]
    assert 0 < max(sent) < 30_000  # a shard's three columns take 48,000 bytes
