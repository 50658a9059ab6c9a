"""A study among a host's own assets: upstream of it, downstream of it, and under the host's names."""

import textwrap

import dagster as dg
import pandas as pd
import pytest

from dagster_assets.project import everything, failure_of, key, launched, metadata, ticker
from dagster_gapfit import GapfitComponent, GapfitTranslator, build_definitions
from gapfit import load_model, load_study
from gapfit.errors import StudyError
from small_study import table, walk, write_data, write_study

QUICK = {"variants": ["mean"]}
THREE = dg.StaticPartitionsDefinition(["a", "b", "c"])


def test_other_assets_load_ours(tmp_path, instance):
    study, got = write_study(tmp_path, score="data.csv", variants={"chained": {"m": 3}}), {}
    names = ("design", "imputed/chained", "pooled", "comparison", "scores", "model")

    @dg.asset(ins={name.partition("/")[0]: dg.AssetIn(key(name)) for name in names})
    def reader(design: pd.DataFrame, imputed, pooled: pd.DataFrame, comparison, scores, model) -> None:
        got.update(design=design, imputed=imputed, pooled=pooled, comparison=comparison, scores=scores, model=model)

    definitions = dg.Definitions.merge(build_definitions(study), dg.Definitions([reader]))
    everything(definitions, instance)
    stored = walk(study, "comparison")[0]
    pd.testing.assert_frame_equal(got["design"], stored["design"].matrix)
    pd.testing.assert_frame_equal(got["pooled"], stored["pooled"].coefficients)
    pd.testing.assert_frame_equal(got["comparison"], stored["comparison"].metrics)
    assert got["imputed"].groupby("_Imputation_")["z"].count().to_dict() == {1: 200, 2: 200, 3: 200}
    assert got["scores"]["prediction"].tolist() == pytest.approx(got["model"].score(table())["prediction"].tolist())

    # A later run, of the reader alone, gets what Dagster last materialized, whatever else the store has since.
    write_data(tmp_path, seed=1)
    walk(study)
    got.clear()  # Nor does a run in another store count.
    elsewhere, up_to_design = {"store": str(tmp_path / "other")}, [*map(key, ("raw", "profile", "validated", "design"))]
    assert launched(definitions, "retrain", instance, elsewhere, asset_selection=up_to_design).success
    everything(definitions, instance, reader.key)
    pd.testing.assert_frame_equal(got["pooled"], stored["pooled"].coefficients)
    pd.testing.assert_frame_equal(definitions.load_asset_value(key("pooled")), got["pooled"])


def test_a_translator_moves_the_assets_and_hands_scores_to_the_host(tmp_path, instance):
    class Risk(GapfitTranslator):
        def get_asset_spec(self, data):
            spec = data.spec.replace_attributes(
                key=["risk", data.stage.replace("/", "_")],
                group_name="risk",
                owners=["team:risk"],
                automation_condition=dg.AutomationCondition.eager(),
            )
            return spec.with_io_manager_key("own") if data.stage == "scores" else spec

    study, own = write_study(tmp_path, score="data.csv", **QUICK), dg.InMemoryIOManager()
    definitions = dg.Definitions.merge(
        build_definitions(study, translator=Risk()), dg.Definitions(resources={"own": own})
    )
    specs = definitions.resolve_all_asset_specs()
    assert {k.path[0] for spec in specs for k in (spec.key, *(dep.asset_key for dep in spec.deps))} == {"risk"}
    assert all(spec.owners == ["team:risk"] and spec.automation_condition for spec in specs)
    assert launched(definitions, "retrain", instance).success
    (scores,) = own.values.values()
    assert len(scores) == 200 and set(scores["model_version"]) == {"v1"}
    later = everything(definitions, instance, dg.AssetKey(["risk", "fits_mean"]))
    deps = metadata(later, "dagster/column_lineage")["fits_mean"].deps_by_column["z"]
    assert [(dep.asset_key.path, dep.column_name) for dep in deps] == [(["risk", "raw"], "z")]


def test_a_term_is_traced_through_the_design_to_its_column(tmp_path, instance):
    result, term = (
        launched(build_definitions(write_study(tmp_path, variants=["informative"])), "retrain", instance),
        "z Is Missing",
    )
    lineage = {
        stage: {("/".join(dep.asset_key.path[1:]), dep.column_name) for dep in found.deps_by_column[term]}
        for stage, found in metadata(result, "dagster/column_lineage").items()
    }
    assert lineage == {
        "design": {("raw", "z")},
        "fits/informative": {("design", term)},
        "model": {("fits/informative", term), ("raw", "z")},
    }
    assert f"| z | {term} | {term} |" in metadata(result, "Column lineage")["model"]


def test_a_champion_outlasts_its_variant_and_is_still_traced_to_its_columns(tmp_path, instance):
    assert launched(build_definitions(write_study(tmp_path, variants=["informative"])), "retrain", instance).success
    other = write_study(tmp_path, variants=["mean"], formula="y ~ z")  # held, since it reads other columns
    result = launched(build_definitions(other), "retrain", instance)
    assert result.success and metadata(result, "Champion")["model"] == "v1 (informative)"
    deps = metadata(result, "dagster/column_lineage")["model"].deps_by_column["z Is Missing"]
    assert [(dep.asset_key.path[-1], dep.column_name) for dep in deps] == [("raw", "z")]


def test_a_partitioned_upstream_is_read_whole_and_says_what_it_lacks(tmp_path, instance):
    @dg.asset(partitions_def=THREE)
    def book(context) -> pd.DataFrame:
        rows = table(ord(context.partition_key), 100)
        return rows.rename(columns={"z": "Z"}) if context.partition_key == "c" else rows

    study = write_study(tmp_path, source={"asset": "book"}, **QUICK)
    definitions = dg.Definitions.merge(build_definitions(study), dg.Definitions([book]))

    def raw():
        return launched(definitions, "retrain", instance, asset_selection=[key("raw")])

    assert "book has no rows for this run" in failure_of(raw())
    for part in "ab":
        everything(definitions, instance, book.key, partition_key=part)
    result = raw()
    assert (
        metadata(result, "Source") == {"raw": "the asset book"} and len(definitions.load_asset_value(key("raw"))) == 200
    )
    assert any("no data for 1 partition: 'c'" in entry.user_message for entry in instance.all_logs(result.run_id))
    everything(definitions, instance, book.key, partition_key="c")
    assert "the partitions 'c' and 'a' do not have the same columns: only one has 'Z', 'z'" in failure_of(raw())


def test_a_study_is_one_group_in_which_kinds_tell_like_names_apart(tmp_path):
    specs = {spec.key: spec for spec in build_definitions(write_study(tmp_path)).resolve_all_asset_specs()}
    assert {spec.group_name for spec in specs.values()} == {"small"}
    assert specs[key("imputed/mean")].kinds != specs[key("fits/mean")].kinds


def test_duckdb_gives_the_source_and_takes_the_scores(tmp_path, instance):
    manager = pytest.importorskip("dagster_duckdb_pandas").DuckDBPandasIOManager(database=str(tmp_path / "db.duckdb"))

    @dg.asset(partitions_def=THREE, metadata={"partition_expr": "part"})
    def book(context) -> pd.DataFrame:
        return table(ord(context.partition_key), 100).assign(part=context.partition_key)

    class Written(GapfitTranslator):
        def get_asset_spec(self, data):
            return data.spec.with_io_manager_key("io_manager") if data.stage == "scores" else data.spec

    study = write_study(tmp_path, source={"asset": "book"}, score={"asset": "book"}, **QUICK)
    host = dg.Definitions([book], resources={"io_manager": manager})
    definitions = dg.Definitions.merge(build_definitions(study, translator=Written()), host)
    for part in "ab":
        everything(definitions, instance, book.key, partition_key=part)
    assert launched(definitions, "retrain", instance).success and load_model(study).release.census.n_rows == 200
    assert definitions.load_asset_value(key("scores"), python_type=pd.DataFrame)["prediction"].count() == 200


def test_an_asset_that_is_only_observed_is_watched_and_loaded(tmp_path, instance):
    class Outside(dg.IOManager):
        def handle_output(self, context, obj):
            raise AssertionError("Nothing of gapfit's is handed to the host's IO manager.")

        def load_input(self, context):
            assert context.dagster_type.typing_type is pd.DataFrame  # which a database's manager goes by
            return table()

    def observe(version):
        instance.report_runless_asset_event(dg.AssetObservation("book", tags={"dagster/data_version": version}))
        return len(tick())

    study = write_study(tmp_path, source={"asset": "book"}, sensor=True, **QUICK)
    host = dg.Definitions([dg.AssetSpec("book")], resources={"io_manager": Outside()})
    definitions = dg.Definitions.merge(build_definitions(study), host)
    tick = ticker(definitions, "small_source_changed", instance)
    assert tick() == [] and list(map(observe, "AABA")) == [1, 0, 1, 1]
    assert launched(definitions, "retrain", instance).success


def test_a_missing_suite_fails_only_its_own_study(tmp_path, instance):
    other = {"name": "other", "source": "data.csv", "formula": "y ~ x"}
    definitions = build_definitions(write_study(tmp_path, suite="gone.json"), other, folder=tmp_path)
    dg.Definitions.validate_loadable(definitions)
    assert "Cannot read the suite" in failure_of(launched(definitions, "retrain", instance))
    assert everything(definitions, instance, key("raw", "other")).success


def component_specs(tmp_path, monkeypatch, text):
    """Load a project whose `defs.yaml` is `text`. Returns its specs, and the studies that a translator saw."""
    package, seen = tmp_path / f"project_{tmp_path.name}", {}
    (package / "defs" / "models").mkdir(parents=True)
    for folder in (package, package / "defs"):
        (folder / "__init__.py").touch()
    (package / "defs" / "models" / "defs.yaml").write_text(textwrap.dedent(text))
    (tmp_path / "pyproject.toml").write_text(
        f'[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "{package.name}"'
    )
    monkeypatch.syspath_prepend(tmp_path)
    translate = GapfitComponent.get_asset_spec

    def spy(component, data):
        seen[data.study.name] = data.study
        return translate(component, data)

    monkeypatch.setattr(GapfitComponent, "get_asset_spec", spy)
    specs = dg.load_from_defs_folder(project_root=tmp_path).resolve_all_asset_specs()
    return {"/".join(spec.key.path): spec for spec in specs}, seen


def test_an_inline_study_means_what_it_does_in_a_file(tmp_path, monkeypatch):
    keys = (
        '{name: inline, source: data.csv, formula: y ~ a + b, seed: 010, columns: {a: {levels: [no, yes, NO, "1.10"]}, '
        'b: {levels: ["00", 1:30, on]}}}'
    )
    monkeypatch.setenv("BOOK", "book.csv")
    specs, seen = component_specs(
        tmp_path,
        monkeypatch,
        f"""\
        type: dagster_gapfit.GapfitComponent
        attributes:
          studies:
            - {{name: first, source: "{{{{ env('BOOK') }}}}", formula: y ~ x}}
        ---
        type: dagster_gapfit.GapfitComponent
        attributes:
          studies:
            - {keys}
          translation:
            - key_prefix: risk
              group_name: "{{{{ study.name }}}}_models"
              owners: [team:risk]
              tags: {{release: "1.10"}}
            - stages: [model]
              key: champions/inline
              automation_condition: "{{{{ automation_condition.eager() }}}}"
        """,
    )
    (file := next(tmp_path.glob("*/defs/models")) / "inline.yaml").write_text(keys)
    assert seen["inline"] == load_study(file) and seen["inline"].columns["a"].levels == ("no", "yes", "NO", "1.10")
    assert seen["first"].source.path.endswith("book.csv") and not specs["first/raw"].owners
    model, raw = specs["champions/inline"], specs["risk/inline/raw"]
    assert (raw.group_name, raw.owners, raw.tags["release"]) == ("inline_models", ["team:risk"], "1.10")
    assert model.automation_condition == dg.AutomationCondition.eager() and not raw.automation_condition
    assert {dep.asset_key.path[0] for dep in model.deps} == {"risk"}


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"source": {"asset": "book", "partitions": "window"}}, "in a study with `periods`"),
        ({"score_sensor": True}, "no `score`"),
        ({"score_schedule": "@daily"}, "no `score`"),
    ],
)
def test_settings_with_nothing_to_act_on_are_refused(tmp_path, keys, advice):
    with pytest.raises(StudyError, match=advice):
        build_definitions(write_study(tmp_path, **keys))
