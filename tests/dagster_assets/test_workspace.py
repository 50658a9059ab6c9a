import shutil
from pathlib import Path

from ui_driver import dagster_dev


def test_dagster_dev_shows_the_example_with_telemetry_off(tmp_path):
    for name in ("workspace.yaml", "dagster.yaml"):
        shutil.copy(Path(__file__).parents[2] / name, tmp_path)
    with dagster_dev(tmp_path, "-w", "workspace.yaml") as server:
        found = server.graphql("{ instance { info } assetNodes { assetKey { path } dependencyKeys { path } } }")
    graph = {"/".join(asset["assetKey"]["path"]): asset["dependencyKeys"] for asset in found["assetNodes"]}
    assert (
        server.location == "gapfit"
        and {"gapfit-example/raw", "gapfit-example/report", "gapfit-example/model"} <= graph.keys()
    )
    assert {"path": ["gapfit-example", "imputed", "chained"]} in graph["gapfit-example/fits/chained"]
    assert "telemetry: enabled: false" in " ".join(found["instance"]["info"].split())
