"""What a person meets in the UI: the launchpad, the report, failures, edits, scoring and alerts."""

import hashlib
from pathlib import Path
from urllib.request import url2pathname

import dagster as dg
import pytest

from dagster_assets import project
from dagster_assets.project import failure_of, key, launched, metadata, ticker, versions
from dagster_gapfit import StudyResource, alert_sensor, build_definitions
from dagster_gapfit.metadata import within_page
from gapfit import load_model, load_study
from gapfit.graph.segments import open_store
from gapfit.publishing.registry import promote, read_registry
from gapfit.report.summaries import markdown_table
from gapfit.store import leases
from small_study import table, write_data, write_study

SHA = "SHA-256 of its bytes"


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_hold_keeps_the_champions_source_and_raises_one_alert(tmp_path, instance):
    study, data, sent = write_study(tmp_path, variants=["mean"]), tmp_path / "data.csv", []
    definitions = dg.Definitions.merge(build_definitions(study), dg.Definitions(sensors=[alert_sensor(sent.append)]))
    alerts, first = ticker(definitions, "gapfit_alerts", instance), sha256(data)
    alerts()
    trained = launched(definitions, "retrain", instance)
    write_data(tmp_path)
    table().assign(y=table(1)["y"]).to_csv(data, index=False)
    held = launched(definitions, "retrain", instance)
    assert metadata(held, "gapfit/action") == {"model": "held"} and metadata(held, "Source") == {"raw": str(data)}
    assert metadata(held, SHA)["raw"] == sha256(data) and first != sha256(data)
    origin = metadata(held, "Champion's origin")["model"]
    assert (origin["version"], origin["source"], origin["sha256"]) == ("v1", str(data), first)
    assert metadata(held, "Champion's run") == {"model": trained.run_id}
    tags = held.asset_materializations_for_node("small__model")[0].tags
    inputs = metadata(held, "gapfit/inputs")["model"]
    assert inputs and all(tags[f"dagster/input_data_version/small/{name}"] == inputs[name] for name in inputs)
    elsewhere = launched(definitions, "retrain", instance, {"store": str(tmp_path / "other")})
    assert metadata(elsewhere, "gapfit/action") == {"model": "published"}  # which does not overtake the hold
    alerts(), alerts()
    assert len(sent) == 1 and sent[0].startswith("small/model: Held v2 back.") and "gapfit promote v2" in sent[0]
    # A feed that stays broken alerts at each run, until a person has turned its model down.
    launched(definitions, "retrain", instance, asset_selection=[key("model")]), alerts()
    assert len(sent) == 2 and "No new version" in sent[1] and "gapfit promote v2" in sent[1]
    for version in ("v2", "v1"):
        promote(open_store(load_study(study)), version)
    launched(definitions, "retrain", instance, asset_selection=[key("model")]), alerts()
    assert len(sent) == 2


def test_every_held_segment_is_told_once_though_sending_fails(tmp_path, instance):
    sent, is_down = [], True

    def send(text):
        if is_down and sent:
            raise ConnectionError
        sent.append(text.partition(":")[0])

    for partition, is_held in (("2|a", True), ("2|b", True), ("1|c", True), ("2|c", False), ("1|b", False)):
        said = {"gapfit/segment": partition[-1], "gapfit/alert": is_held}
        instance.report_runless_asset_event(dg.AssetMaterialization(key("model"), partition=partition, metadata=said))
    own = dg.Definitions(sensors=[alert_sensor(send)])
    alerts = ticker(dg.Definitions.merge(build_definitions(write_study(tmp_path)), own), "gapfit_alerts", instance)
    alerts()
    with pytest.raises(ConnectionError):
        alerts()
    is_down = False
    alerts(), alerts()
    assert sent == ["small/model (2|a)", "small/model (2|b)"]


def test_scoring_has_a_job_a_schedule_and_a_sensor_of_its_own(tmp_path, instance):
    study = write_study(tmp_path, variants=["mean"], score="new.csv", score_sensor=True, score_schedule="@hourly")
    definitions = build_definitions(study)
    assert definitions.resolve_schedule_def("small_score_schedule").job_name == "small_score"
    tick = ticker(definitions, "small_score_changed", instance)
    with pytest.raises(dg.Failure, match=r"new\.csv"):
        tick()
    table(2).to_csv(tmp_path / "new.csv", index=False)
    assert tick() == []  # there is no champion to score them yet
    assert launched(definitions, "retrain", instance).success
    first = sha256(tmp_path / "data.csv")
    write_data(tmp_path, seed=1)
    assert launched(definitions, "retrain", instance).success
    assert [len(tick()), len(tick())] == [1, 0]
    promote(open_store(load_study(study)), "v1")
    assert [len(tick()), len(tick())] == [1, 0]  # or the scores would stay those of the model that was rolled back
    table(3, 150).to_csv(tmp_path / "new.csv", index=False)
    (tmp_path / "data.csv").unlink()
    assert len(tick()) == 1
    scored = launched(definitions, "score", instance)
    assert metadata(scored, "dagster/row_count") == {"scores": 150} and metadata(scored, SHA) == {"scores": first}
    assert (
        scored.asset_materializations_for_node("small__scores")[0].tags["dagster/input_data_version/small/model"]
        == "v1"
    )
    assert "this run only scores" in failure_of(launched(definitions, "score", instance, {"source": "new.csv"}))
    table(rows=0).to_csv(tmp_path / "new.csv", index=False)
    empty = launched(definitions, "score", instance)
    assert empty.success and len(definitions.load_asset_value(key("scores"))) == 0
    assert any("has no rows" in entry.user_message for entry in instance.all_logs(empty.run_id))


def test_an_experiment_publishes_only_if_asked(tmp_path, instance):
    study = write_study(tmp_path, variants={"chained": {"m": 3}}, score="data.csv")
    definitions, store = build_definitions(study, resource=StudyResource(seed=5)), open_store(load_study(study))
    shown = dg.validate_run_config(definitions.resolve_job_def("small_retrain"))["resources"]["gapfit_small"]["config"]
    assert shown == dict.fromkeys(StudyResource.model_fields, "unchanged") | {"seed": 5, "force": False}
    table(1).to_csv(tmp_path / "other.csv", index=False)
    assert "model" in versions(launched(definitions, "retrain", instance, shown | {"m": 3}))  # which changes nothing
    page = (tmp_path / ".gapfit/reports/small.html").read_bytes()
    tried = launched(definitions, "retrain", instance, {"source": "other.csv", "m": "auto"})
    assert tried.success and "model" not in versions(tried) and list(read_registry(store).versions) == ["v1"]
    assert not metadata(tried, "Scored")
    assert metadata(tried, "Experiment") == {"report": "The launchpad changed 'source', 'm'."}
    assert metadata(tried, SHA) == {"raw": sha256(tmp_path / "other.csv")} and not leases.live(store)
    assert (tmp_path / ".gapfit/reports/small.html").read_bytes() == page
    # Nor does its data reach the champion through a later run that reads none.
    later = launched(definitions, "retrain", instance, asset_selection=[key("model")])
    assert "from another source" in failure_of(later)
    asked = launched(definitions, "retrain", instance, {"source": "other.csv", "publish": True})
    assert metadata(asked, "gapfit/challenger") == {"model": "v2"}
    assert load_model(study, "v2").release.provenance.address == str(tmp_path / "other.csv")


def test_every_run_writes_its_report_and_no_older_one_looks_current(tmp_path, instance):
    definitions = build_definitions(write_study(tmp_path, variants=["mean"], min_rows=100), publish=False)
    latest = tmp_path / ".gapfit/reports/small.html"
    result = launched(definitions, "retrain", instance)
    link = metadata(result, "dagster/uri")["report"]
    assert f"](<{link}>)" in metadata(result, "Report")["report"]
    own = Path(url2pathname(link.removeprefix("file://")))
    assert own.read_bytes() == latest.read_bytes() and b"<!DOCTYPE html>" in own.read_bytes()
    page, only_raw = latest.read_bytes(), {"asset_selection": [key("raw")]}
    assert launched(definitions, "retrain", instance, {"seed": 5}, **only_raw).success and latest.read_bytes() == page
    table(rows=50).to_csv(tmp_path / "data.csv", index=False)
    assert launched(definitions, "retrain", instance, {"seed": 5}, **only_raw).success and not latest.exists()
    latest.write_bytes(page)
    assert not launched(definitions, "retrain", instance).success and not latest.exists() and own.exists()


def test_a_wide_table_opens_in_a_dialog_and_no_text_is_altered():
    narrow, wide = (dg.MetadataValue.md(markdown_table(table(rows=2).add_prefix("a" * n))) for n in (1, 12))
    path = "/data/*exports*/" + "0123456789abcdef" * 4 + "<b>.csv"
    page = within_page({"narrow": narrow, "wide": wide, "text": "a short text"})
    assert page["narrow"] is narrow and page["text"] == "a short text"
    assert page["wide"].value.rstrip() == wide.value and len(page["wide"].value) >= 1_000  # so it opens in a dialog
    beside = within_page({"narrow": narrow, "path": path})
    assert beside["path"] == path and len(beside["narrow"].value) >= 1_000


def test_reexecution_after_the_file_is_mended_says_what_to_click(tmp_path, monkeypatch):
    monkeypatch.setenv("SMALL_STUDY", str(write_study(tmp_path, variants=["mean"], columns={"x": {"max": 9}})))
    table().assign(x=lambda rows: rows["x"].mask(rows.index.isin([4, 7]), 10.5)).to_csv(
        tmp_path / "data.csv", index=False
    )
    job = dg.reconstructable(project.in_another_test)
    with dg.instance_for_test() as instance:
        failed = dg.execute_job(job, instance)
        assert "'x' is above 9" in failure_of(failed) and "rows 5, 8" in failure_of(failed)
        write_data(tmp_path)
        options = dg.ReexecutionOptions.from_failure(failed.run_id, instance)
        said = failure_of(dg.execute_job(job, instance, reexecution_options=options))
    assert said.startswith("The source has changed") and '"Re-execute all"' in said and failed.run_id[:8] in said


@pytest.mark.parametrize(
    ("edit", "said"),
    [({"variants": ["listwise"]}, "reload definitions"), ({"familly": "x"}, "now has a mistake"), ({"seed": 1}, None)],
)
def test_a_run_whose_study_was_edited_keeps_its_plan_and_says_to_reload(tmp_path, instance, monkeypatch, edit, said):
    planned = build_definitions(write_study(tmp_path, variants=["mean"])).resolve_all_asset_specs()
    study = write_study(tmp_path, **{"variants": ["mean"], **edit})
    monkeypatch.setattr("multiprocessing.parent_process", object)  # as in the process that executes a run
    definitions = build_definitions(study)
    assert {spec.key for spec in definitions.resolve_all_asset_specs()} == {spec.key for spec in planned}
    result = launched(definitions, "retrain", instance, asset_selection=[key("raw")])
    assert said in failure_of(result) if said else result.success
