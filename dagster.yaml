# `dagster dev` reads this when DAGSTER_HOME is not set.
telemetry: {enabled: false}
nux: {enabled: false}
python_logs: {python_log_level: INFO}
