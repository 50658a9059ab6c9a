"""The store on an S3-compatible server, with the work on a cluster."""

import fsspec
import pytest
from botocore.exceptions import ClientError
from moto.server import ThreadedMotoServer
from s3fs.errors import translate_boto_error

from gapfit.errors import StoreError
from gapfit.graph.cluster import Cluster
from gapfit.graph.loading import load_study
from gapfit.publishing.model import Model
from gapfit.publishing.promotion import publish
from gapfit.store import Store, checkpoints, leases
from small_study import assert_same_numbers, computed, skip_trimmings, walk, write_study
from ui_driver import wait_for

SECRET = "made-up-secret"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    nothing = str(tmp_path_factory.mktemp("aws") / "absent")
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "made-up-key",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": nothing,
        "AWS_SHARED_CREDENTIALS_FILE": nothing,
        "no_proxy": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        (files := fsspec.filesystem("s3", use_listings_cache=False)).mkdir("bucket")
        yield files
        files.clear_instance_cache()
    server.stop()


def test_a_run_is_interrupted_resumed_published_and_reused(s3, empty_farm, tmp_path, monkeypatch):
    skip_trimmings(monkeypatch)
    monkeypatch.setattr(checkpoints, "PATIENCE", 0.05)
    variants = {"chained": {"m": 5}}
    local, _ = walk(write_study(tmp_path, variants=variants))
    empty_farm.hire(2)
    study = write_study(tmp_path, variants=variants, store="s3://bucket/gapfit", scheduler=empty_farm.address)
    asked, on_cluster = [], Cluster.map

    def interrupted_once(cluster, task, shared, items, cells):
        asked.append(list(items))
        for item, result in zip(items, on_cluster(cluster, task, shared, items, cells), strict=True):
            if len(asked) == 1 and item == 3:
                wait_for(lambda: len(s3.glob("bucket/gapfit/*/*/checkpoints/*/*/manifest.json")) == 3, 30)
                raise KeyboardInterrupt
            yield result

    monkeypatch.setattr(Cluster, "map", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        walk(study)
    resumed, _ = walk(study, "comparison")
    assert asked[:2] == [[0, 1, 2, 3, 4], [3, 4]]
    publish(resumed)
    again, steps = walk(study, "comparison")
    assert computed(steps) == [] and Model.of(load_study(study)).version == "v1"
    assert_same_numbers(again, local)
    stored = s3.cat(s3.find("bucket/gapfit"))
    assert not [name for name, data in stored.items() if "checkpoints" in name or SECRET.encode() in data]


def test_a_lock_keeps_others_out_until_its_holder_is_taken_for_dead(s3, monkeypatch):
    monkeypatch.setattr("gapfit.store.files._LOCK_WAIT", 0.3)
    store = Store("s3://bucket/locks", "study")
    with leases.guard(store):
        with pytest.raises(StoreError, match="Another process"):
            leases.take(store, "run", {})
        monkeypatch.setattr("gapfit.store.files._LOCK_WAIT", 30)
        monkeypatch.setattr("gapfit.store.files._LOCK_LIFE", 0)
        leases.take(store, "run", {})
    assert len(leases.live(store)) == 1


@pytest.mark.parametrize(("status", "code"), [(409, "ConditionalRequestConflict"), (412, "PreconditionFailed")])
def test_a_lost_race_for_a_lock_is_waited_out(s3, monkeypatch, status, code):
    store = Store(f"s3://bucket/race{status}", "study")
    answer = {"Error": {"Code": code, "Message": "Try again."}, "ResponseMetadata": {"HTTPStatusCode": status}}
    refusals, put = [translate_boto_error(ClientError(answer, "PutObject"))], store.files.fs.pipe_file

    def refused_once(*arguments, **options):
        if refusals:
            raise refusals.pop()
        return put(*arguments, **options)

    monkeypatch.setattr(store.files.fs, "pipe_file", refused_once)
    leases.take(store, "run", {})
    assert not refusals and len(leases.live(store)) == 1


def test_a_bucket_that_is_not_there(s3, tmp_path):
    with pytest.raises(StoreError, match="s3://absent/gapfit") as refusal:
        walk(write_study(tmp_path, store="s3://absent/gapfit"))
    assert SECRET not in str(refusal.value)
