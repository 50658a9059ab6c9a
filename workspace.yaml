# `dagster dev -w workspace.yaml` shows the built-in example. `gapfit ui STUDY.yaml` shows your own.
load_from:
  - python_module:
      module_name: dagster_gapfit.workspace
      location_name: gapfit
