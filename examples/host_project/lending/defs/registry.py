"""Assets that use gapfit's, through an ordinary `AssetIn`."""

import os

import dagster as dg
import pandas as pd

from gapfit.publishing.model import Model
from lending import OUT

NAME = "default_risk"
UPDATED = dg.AutomationCondition.any_deps_updated().since_last_handled() & ~dg.AutomationCondition.in_progress()


@dg.asset(
    key_prefix="risk",
    group_name="registry",
    ins={"pooled": dg.AssetIn([NAME, "pooled"])},
    automation_condition=UPDATED,
)
def coefficients(pooled: pd.DataFrame) -> pd.DataFrame:
    """Every month's coefficients, as a table in DuckDB."""
    return pooled[["partition_period", "variant", "term", "estimate", "std_error"]]


@dg.asset(
    key_prefix="risk",
    group_name="registry",
    kinds={"mlflow"},
    ins={"champion": dg.AssetIn([NAME, "model"])},
    deps=[dg.AssetKey([NAME, "scores"])],  # a rollback materializes no model, but it is scored
    automation_condition=UPDATED,
)
def registered_model(champion: Model) -> dg.MaterializeResult:
    """The champion in MLflow's registry, as `models:/default_risk@champion`."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{OUT / 'mlflow.db'}")
    client, read = mlflow.MlflowClient(), champion.release.provenance
    known = client.search_model_versions(f"name = '{NAME}' and tags.gapfit_version = '{champion.version}'")
    if known:  # as after a hold, or a rollback
        version = known[0].version
    else:
        if not client.get_experiment_by_name(NAME):
            client.create_experiment(NAME, (OUT / "mlflow").as_uri())
        mlflow.set_experiment(NAME)
        logged = mlflow.pyfunc.log_model(
            name=NAME, python_model=lambda model_input: champion.score(model_input), pip_requirements=["gapfit"]
        )
        tags = {"gapfit_version": champion.version, "source": read.address, "source_sha256": read.sha256}
        version = mlflow.register_model(logged.model_uri, NAME, tags=tags).version
    client.set_registered_model_alias(NAME, "champion", version)
    return dg.MaterializeResult(metadata={"MLflow version": int(version), "gapfit version": champion.version})


follow_models = dg.AutomationConditionSensorDefinition(
    "follow_models", target=dg.AssetSelection.groups("registry"), default_status=dg.DefaultSensorStatus.RUNNING
)
