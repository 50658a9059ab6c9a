"""A Dagster project that hosts two gapfit studies."""
