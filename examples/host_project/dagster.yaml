telemetry: {enabled: false}
nux: {enabled: false}
python_logs: {python_log_level: INFO}
concurrency:
  runs: {max_concurrent_runs: 1}  # one process at a time can open a DuckDB file
