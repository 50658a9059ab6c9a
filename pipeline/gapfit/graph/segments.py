"""Where a study's results are kept. Each segment has a part of the store to itself, laid out as a study's is."""

from gapfit.errors import StoreError, StudyError, listing, suggestion
from gapfit.ingest.partitions import segment_identity
from gapfit.store import Store
from gapfit.study import ColumnSettings, Partition, Study
from gapfit.study.columns import label as level_text
from gapfit.study.partitions import file_name

SEGMENTS = "segments"

_LABEL = "segment.json"


def open_store(study: Study) -> Store:
    """The store of a study from `load_study`, or of the one segment that it stands for."""
    assert study.store is not None
    if not study.segments or (segment := study.partition.segment) is None:
        return Store(study.store, study.name)
    identity = segment_identity(segment, study.column(study.segments))
    return Store(study.store, study.name).within(f"{SEGMENTS}/{file_name(identity, apart=study.segments)}")


def label(study: Study) -> None:
    """Write a segment's name into its folder, unless it has one."""
    store = open_store(study)
    if study.partition.segment is not None and store.files.read(path := f"{store.home}/{_LABEL}") is None:
        store.files.write_json(path, {"column": study.segments, "segment": study.partition.segment})


def segment_stores(store: Store) -> dict[tuple[str, str], Store]:
    """The store of every segment that a study ever ran, by its column and its name."""
    found = {}
    for folder in store.files.names(f"{store.home}/{SEGMENTS}"):
        if fields := store.files.read_json(f"{store.home}/{SEGMENTS}/{folder}/{_LABEL}"):
            found[str(fields.get("column")), str(fields.get("segment"))] = store.within(f"{SEGMENTS}/{folder}")
    return dict(sorted(found.items()))


def stored_segments(study: Study) -> list[str]:
    """The names of the study's segments that have been run. No data is read."""
    return [name for column, name in segment_stores(open_store(study.whole)) if column == study.segments]


def find_segment(given: object, names: list[str], declared: ColumnSettings) -> str:
    """The one of `names` that a user means, in whatever case or spacing."""
    asked = level_text(given)
    wanted = segment_identity(asked, declared)
    if asked in names:
        return asked
    if found := [name for name in names if segment_identity(name, declared) == wanted]:
        return found[0]
    raise StudyError(f"There is no segment {asked!r}. {suggestion(asked, names)}")


def each_segment(study: Study, given: object = None) -> list[Study]:
    """The study of one stored segment or, if none is given, of each. With no segment stored, it is the study itself."""
    if given is not None or not study.segments or study.partition.segment is not None:
        return [one_segment(study, given)]
    return [study.of(Partition(segment=name)) for name in stored_segments(study)] or [study]


def one_segment(study: Study, given: object = None) -> Study:
    """The study of the stored segment that a command is about. A study without segments is its own."""
    if not study.segments and given is not None:
        raise StudyError(f"{study.name} has no `segments`, so it has no segment {given!r}.")
    if not study.segments or (given is None and study.partition.segment is not None):
        return study
    names = stored_segments(study)
    if not names:
        raise StoreError(f"No {study.segments} has a model in the store {study.store}. Run the study first.")
    if given is None:
        raise StudyError(
            f"Each {study.segments} has a model of its own. Choose one with --segment (segment= in Python): "
            f"{listing(names, 30)}."
        )
    return study.of(Partition(segment=find_segment(given, names, study.column(study.segments))))
