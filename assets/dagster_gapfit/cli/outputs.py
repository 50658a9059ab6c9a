"""Where a command may write. It replaces only an earlier output of the same kind, which it knows by a hash."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import IO, TYPE_CHECKING, Any, cast

from gapfit.core.addresses import cause_of, public
from gapfit.errors import StudyError

if TYPE_CHECKING:
    from gapfit.study import Study

IsOwn = Callable[[IO[bytes]], bool]
"""Tells whether gapfit wrote an open file."""

_SEAL = re.compile(rb"(?:<!--|/\*) gapfit ([0-9a-f]{16}) (?:-->|\*/)\n")
_HEAD = 1 << 20


def require_free(out: str | Path, is_own: IsOwn, study: "Study", *inputs: str | None) -> None:
    """Refuse a place that the command reads, that is in the store, or that holds a file which `is_own` disowns."""
    place = str(out)
    if any(is_within(place, read) for read in (*inputs, *(each.path for each in study.sources.values())) if read):
        raise StudyError(f"--out would replace the data in {out}, which this command reads. Name another place.")
    if study.store and is_within(place, f"{study.store.rstrip('/')}/studies"):
        raise StudyError(f"--out {out} is inside the store. Name another place.")
    if not is_free(place, is_own):
        raise StudyError(
            f"{public(place)} is in the way: it is not this command's earlier output, as it was written. "
            "Move or remove it, or name another place with --out."
        )


def is_free(place: str, is_own: IsOwn) -> bool:
    """Whether writing there loses nothing: the file is absent, empty or gapfit's own."""
    try:
        with _opened(place) as file:
            if file is None:
                return False
            is_empty = not file.read(1)
            file.seek(0)
            return is_empty or is_own(file)
    except FileNotFoundError:
        return True
    except Exception as error:  # each file system has errors of its own
        raise StudyError(f"Cannot write {public(place)}: {cause_of(error, place)}.") from None


@contextmanager
def _opened(place: str) -> Iterator[IO[bytes] | None]:
    """The file; None for a folder, a pipe or a device."""
    if (path := _local(place)) is None:
        import fsspec

        system, inner = fsspec.url_to_fs(place, use_listings_cache=False)
        with system.open(inner, "rb") as remote:
            yield remote
    elif path.exists() and not path.is_file():
        yield None
    else:
        with path.open("rb") as file:
            yield file


def _local(place: str) -> Path | None:
    if place.startswith("file://"):
        from fsspec.core import strip_protocol  # which knows that file:///C:/data is C:/data

        return Path(strip_protocol(place))
    return None if "://" in place else Path(place)


def is_within(inner: str, outer: str) -> bool:
    """Whether a place is a file or folder, or lies in it, even through a link."""
    path, other = _local(inner), _local(outer)
    if path is None or other is None:
        return f"{public(inner)}/".startswith(f"{public(outer).rstrip('/')}/")
    path, other = path.resolve(), other.expanduser().resolve()
    return any(
        each.samefile(other) if each.exists() and other.exists() else each == other for each in (path, *path.parents)
    )


def sealed(text: str, comment: str) -> bytes:
    """Text that ends in a `comment`, such as "/* {} */", with its hash. An edit then makes it the user's own."""
    body = f"{text}\n".encode()
    return body + f"{comment.format(f'gapfit {_hash(body)}')}\n".encode()


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _seal_holds(data: bytes) -> bool | None:
    """None if there is no seal."""
    seal = _SEAL.search(data)
    return seal and seal.end() == len(data) and seal[1].decode() == _hash(data[: seal.start()])


def is_sql(file: IO[bytes]) -> bool:
    """Whether it is a model from `gapfit export`, unedited."""
    data = file.read(256 * _HEAD)
    return data.endswith(b"*/\n") and bool(_seal_holds(data))


def is_page(file: IO[bytes]) -> bool:
    """Whether it is one of gapfit's HTML pages, with no broken seal."""
    head = file.read(_HEAD)
    has_title = head.lstrip().startswith(b"<!DOCTYPE html>") and " · gapfit</title>".encode() in head
    return has_title and _seal_holds(head + file.read()) is not False


@contextmanager
def table_output(out: str | Path, command: str, study: "Study", *inputs: str | None) -> Iterator[None]:
    """Guard a block that writes a table. A CSV file has no room for a seal, so its hash goes in a hidden file."""
    from gapfit.ingest.export import output_file

    place, local = str(out), _local(str(out))
    path = str(local.resolve()) if local else public(place)
    name = PurePath(path).name
    receipt = f"{path.removesuffix(name)}.{name}.gapfit"

    def line(table: IO[bytes]) -> bytes:
        return f"{command} {hashlib.file_digest(cast(Any, table), 'sha256').hexdigest()}\n".encode()

    def is_own(table: IO[bytes]) -> bool:
        with suppress(FileNotFoundError), _opened(receipt) as kept:
            return kept is not None and kept.read(_HEAD) == line(table)
        return False

    require_free(out, is_own, study, *inputs)
    yield
    with output_file(receipt) as kept, _opened(place) as table:
        kept.write(line(table) if table else b"")
