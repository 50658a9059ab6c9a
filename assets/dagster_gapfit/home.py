"""The local Dagster instance that `gapfit run` and `gapfit ui` share, and the studies that it has seen."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gapfit import example
from gapfit.core.addresses import public
from gapfit.core.atomic import write_atomically
from gapfit.errors import DamagedError, StoreError
from gapfit.graph.loading import STORE_FOLDER, load_study, located
from gapfit.study import Study

LOCATION = "gapfit"
"""The name of the code location that `gapfit ui` shows."""

_EXAMPLE = "example"
_SETTINGS = """\
telemetry: {enabled: false}
nux: {enabled: false}
python_logs: {python_log_level: INFO}
"""
_EARLIER_SETTINGS = "f288b057f9f9289b"  # the hash of those that earlier versions wrote


@dataclass(frozen=True)
class Entry:
    """A study as the command line was given it: a file, or the keys that bare data and options make up."""

    study: str | dict[str, Any]
    store: str | None = None

    @property
    def publishes(self) -> bool:
        """Only a study file publishes a model."""
        return isinstance(self.study, str)

    @property
    def is_example(self) -> bool:
        """Whether it is the copy of the example that gapfit keeps in the store."""
        return bool(self.store) and self.study == str(local_folder(self.store) / _EXAMPLE / "study.yaml")

    def load(self) -> Study:
        """The study, in the store that was asked for. There the example has a name of its own."""
        study = load_study(self.study)
        changes = {"store": self.store, "name": example.NAME if self.is_example else study.name}
        return load_study(study.model_copy(update=changes)) if self.store else study


def example_entry(store: str | None = None) -> Entry:
    """The built-in example, whose files are written into the local store if they are not there."""
    folder = local_folder(store)
    return Entry(str(example.write_example(folder / _EXAMPLE)), store or str(folder))


def local_folder(store: str | None) -> Path:
    """The store if it is a folder, else `.gapfit` in the working folder."""
    return Path(store if store and "://" not in store else STORE_FOLDER).absolute()


def dagster_home(store: str | None) -> Path:
    """`DAGSTER_HOME` if it is set, else a folder of the local store. Telemetry is off in either."""
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    if own := os.environ.get("DAGSTER_HOME"):
        return Path(own)
    home = local_folder(store) / "dagster"
    settings = home / "dagster.yaml"
    if not settings.exists() or hashlib.sha256(settings.read_bytes()).hexdigest().startswith(_EARLIER_SETTINGS):
        _write(settings, _SETTINGS)
    return home


def workspace_file(store: str | None) -> Path:
    """A workspace that loads `dagster_gapfit.workspace` under a name that runs can be tagged with."""
    path = local_folder(store) / "dagster" / "gapfit-workspace.yaml"
    module = {"module_name": "dagster_gapfit.workspace", "location_name": LOCATION}
    _write(path, json.dumps({"load_from": [{"python_module": module}]}))
    return path


def remember(study: Study, entry: Entry) -> None:
    """Note a study that was run, for commands that are given none. Its paths move with the folder around the store."""
    folder = local_folder(study.store)

    def relative(place: str) -> str:
        return str(Path(place).relative_to(folder.parent)) if Path(place).is_relative_to(folder.parent) else place

    if all(public(place) == place for place in _places(entry)):
        _write(folder / "recent" / f"{study.name}.json", json.dumps(asdict(_moved(entry, relative))))


def remembered(store: str | None) -> list[Entry]:
    """The studies that were run with this store, but for those whose file is gone or now leads to another store."""
    folder, entries = local_folder(store), []
    for path in sorted(folder.glob("recent/*.json")):
        try:
            entry = _moved(Entry(**json.loads(path.read_text())), lambda place: located(place, folder.parent))
        except (ValueError, TypeError, KeyError):
            raise DamagedError(f"{path} is damaged. Remove it, or run that study again.") from None
        if entry in entries or (isinstance(entry.study, str) and not Path(entry.study).exists()):
            continue
        if local_folder(entry.store or entry.load().store).resolve() == folder.resolve():
            entries.append(entry)
    return entries


def _places(entry: Entry) -> list[str]:
    return [entry.study if isinstance(entry.study, str) else entry.study["source"], *filter(None, [entry.store])]


def _moved(entry: Entry, move: Callable[[str], str]) -> Entry:
    place, *store = map(move, _places(entry))
    return Entry(place if isinstance(entry.study, str) else entry.study | {"source": place}, *store)


def _write(path: Path, text: str) -> None:
    try:
        write_atomically(path, text.encode())
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}. Name another store with --store.") from None
