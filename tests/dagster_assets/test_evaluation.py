import dagster as dg
import pandas as pd

from dagster_assets.project import failure_of, key, launched, metadata, ticker
from dagster_gapfit import alert_sensor, build_definitions
from small_study import table, write_study


def test_the_champion_is_judged_on_a_schedule_or_a_change_and_a_fault_alerts(tmp_path, instance):
    keys = {"variants": ["mean"], "evaluate": "later.csv", "evaluate_sensor": True, "evaluate_schedule": "@daily"}
    sent, loaded = [], []

    @dg.asset(ins={"figures": dg.AssetIn(key("evaluation"))})
    def dashboard(figures: pd.DataFrame) -> None:
        loaded.append(figures)

    own = dg.Definitions([dashboard], sensors=[alert_sensor(sent.append)])
    definitions = dg.Definitions.merge(build_definitions(write_study(tmp_path, **keys)), own)
    assert definitions.resolve_schedule_def("small_evaluate_schedule").job_name == "small_evaluate"
    tick, alerts = (ticker(definitions, name, instance) for name in ("small_evaluate_changed", "gapfit_alerts"))
    table(1).to_csv(tmp_path / "later.csv", index=False)
    sound = launched(definitions, "retrain", instance)
    alerts()
    assert "v1 holds" in metadata(sound, "Verdict")["evaluation"] and not sent
    assert [len(tick()), len(tick())] == [1, 0]

    table(1).assign(y=table(2)["y"]).to_csv(tmp_path / "later.csv", index=False)
    broken = launched(definitions, "evaluate", instance)
    (check,) = broken.get_asset_check_evaluations()
    alerts(), alerts()
    assert len(tick()) == 1 and broken.success and (check.check_name, check.passed) == ("predictions_hold", False)
    assert len(sent) == 1 and sent[0].startswith("small/evaluation: v1 does not predict as it should")
    job = definitions.resolve_implicit_global_asset_job_def()
    job.execute_in_process(instance=instance, asset_selection=[dashboard.key])
    assert list(loaded[0]) == ["group", "metric", "value", "std_error"]

    blocking = build_definitions(write_study(tmp_path, **keys, monitoring={"block": True}))
    assert "does not predict as it should" in failure_of(launched(blocking, "evaluate", instance))
