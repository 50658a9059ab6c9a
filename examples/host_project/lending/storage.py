"""The project's IO manager."""

from pathlib import Path

import dagster as dg
import pandas as pd


class ParquetTables(dg.ConfigurableIOManager):
    """Keeps each asset's DataFrame as a Parquet file."""

    folder: str

    def handle_output(self, context: dg.OutputContext, obj: pd.DataFrame) -> None:
        Path(self.folder).mkdir(exist_ok=True)
        obj.to_parquet(self._path(context.asset_key))

    def load_input(self, context: dg.InputContext) -> pd.DataFrame:
        return pd.read_parquet(self._path(context.asset_key))

    def _path(self, key: dg.AssetKey) -> Path:
        return Path(self.folder, f"{key.to_python_identifier()}.parquet")
