"""The local Dagster instance that `gapfit run` and `gapfit ui` share, and the studies that it has seen."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gapfit.errors import DamagedError, StoreError
from gapfit.graph.loading import STORE_FOLDER, load_study
from gapfit.store.files import write_atomically
from gapfit.study import Study

LOCATION = "gapfit"
"""The name of the code location that `gapfit ui` shows."""

_SETTINGS = """\
telemetry: {enabled: false}
nux: {enabled: false}
compute_logs: {module: dagster._core.storage.noop_compute_log_manager, class: NoOpComputeLogManager}
"""


@dataclass(frozen=True)
class Entry:
    """A study as the command line was given it: a file, or the keys that bare data and options make up."""

    study: str | dict[str, Any]
    store: str | None = None

    @property
    def publishes(self) -> bool:
        """Only a study file publishes a model."""
        return isinstance(self.study, str)

    def load(self) -> Study:
        """The study, in the store that was asked for."""
        study = load_study(self.study)
        return load_study(study.model_copy(update={"store": self.store})) if self.store else study


def example_entry(store: str | None = None) -> Entry:
    """The built-in example, whose files are written into the local store if they are not there."""
    from gapfit.example import write_example

    folder = local_folder(store)
    return Entry(str(write_example(folder / "example")), store or str(folder))


def local_folder(store: str | None) -> Path:
    """The store if it is a folder, else `.gapfit` in the working folder."""
    return Path(store if store and "://" not in store else STORE_FOLDER).absolute()


def dagster_home(store: str | None) -> Path:
    """`DAGSTER_HOME` if it is set, else a folder of the local store. Telemetry is off in either."""
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    if own := os.environ.get("DAGSTER_HOME"):
        return Path(own)
    home = local_folder(store) / "dagster"
    if not (home / "dagster.yaml").exists():
        _write(home / "dagster.yaml", _SETTINGS)
    return home


def workspace_file(store: str | None) -> Path:
    """A workspace that loads `dagster_gapfit.workspace` under a name that runs can be tagged with."""
    path = local_folder(store) / "workspace.yaml"
    module = {"module_name": "dagster_gapfit.workspace", "location_name": LOCATION}
    _write(path, json.dumps({"load_from": [{"python_module": module}]}))
    return path


def remember(study: Study, entry: Entry) -> None:
    """Note a study that was run, for `gapfit ui` to show when it is given none."""
    _write(local_folder(study.store) / "recent" / f"{study.name}.json", json.dumps(asdict(entry)))


def remembered(store: str | None) -> list[Entry]:
    """The studies that were run with this store, but for those whose file is gone."""
    entries = []
    for path in sorted(local_folder(store).glob("recent/*.json")):
        try:
            entries.append(Entry(**json.loads(path.read_text())))
        except (ValueError, TypeError):
            raise DamagedError(f"{path} is damaged. Remove it, or run that study again.") from None
    return [entry for entry in entries if not isinstance(entry.study, str) or Path(entry.study).exists()]


def _write(path: Path, text: str) -> None:
    try:
        write_atomically(path, text.encode())
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}. Name another store with --store.") from None
