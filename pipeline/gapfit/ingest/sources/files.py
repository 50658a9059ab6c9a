"""Download and decompress a source's files, and check that they do not change while they are read."""

import hashlib
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from gapfit.core import limits
from gapfit.core.addresses import cause_of, public
from gapfit.errors import DataError, GapfitError, LimitError, listing, suggestion
from gapfit.study import Source

_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_PACKED = {*_ARROW_CODECS, ".xz", ".zip"}
_VERSIONED = {"etag", "mtime", "lastmodified", "last-modified", "last_modified", "updated", "modify", "content-md5"}


def origin_of(place: str) -> str:
    """A file's name, or a URL without its user part and query."""
    return public(place) if "://" in place else Path(place).name


def fingerprint(source: Source) -> str | None:
    """The SHA-256 of a file's bytes or, for a folder, of its files' names and hashes; None for other sources."""
    if source.path is None:
        return None
    digest = hashlib.sha256()
    with unchanged_while_read(source.path) as path:
        for part in parts_of(path):
            with part.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
            if part == path:
                return content.hex()
            digest.update(os.fsencode(part.relative_to(path).as_posix()) + b"\0" + content)
    return digest.hexdigest()


def parts_of(path: Path) -> list[Path]:
    """The file itself, or a folder's data files, with part-2 before part-10. Hadoop's and EMR's markers are none."""
    if not path.is_dir():
        return [path]
    shown = [
        part
        for part in path.rglob("*")
        if part.is_file()
        and not any(name[0] in "._" or name.endswith("_$folder$") for name in part.relative_to(path).parts)
    ]
    return sorted(shown, key=lambda part: (re.sub(r"\d+", lambda run: run[0].zfill(20), str(part)), part))


@contextmanager
def unchanged_while_read(place: str) -> Iterator[Path]:
    """A local path for a file, folder or URL. Leaving the block raises if the source changed meanwhile."""
    with ExitStack() as stack:
        try:
            if "://" in place:
                yield _download(place, Path(stack.enter_context(tempfile.TemporaryDirectory())))
                return
            path = Path(place).expanduser()
            if not path.exists():
                raise DataError(_no_such_file(path))
            before = _stamps(path)
            try:
                yield path
            except Exception:
                _require_same(place, before, _stamps(path))  # the likeliest cause of any other fault
                raise
            _require_same(place, before, _stamps(path))
        except OSError as error:
            raise DataError(f"Cannot read {origin_of(place)}: {error.strerror or error}.") from None


def _no_such_file(path: Path) -> str:
    hint = suggestion(path.name, [other.name for other in path.parent.glob("*.*")])
    return f"There is no file {path}. {hint if hint.startswith('Did') else 'Check the path.'}"


def stamps(place: str) -> str | None:
    """The sizes, times and ETags of a source's files, without reading any. None if a server gives only a size."""
    if "://" not in place:
        path = Path(place).expanduser()
        if not (found := _stamps(path)):
            raise DataError(_no_such_file(path) if not path.is_dir() else f"The folder {path} holds no data file.")
        return repr(found)
    with _remote(place) as (system, inner):
        remote = _remote_stamps(system, inner, place)
    return repr(remote) if all(_VERSIONED & {key.lower() for key, _ in info} for info in remote.values()) else None


def _stamps(path: Path) -> list[tuple[Any, ...]] | None:
    try:
        found = [(part, part.stat()) for part in parts_of(path)]
    except FileNotFoundError:
        return None
    return [(part, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for part, stat in found]


def _require_same(place: str, before: object, after: object) -> None:
    if before != after:
        raise DataError(
            f"{origin_of(place)} changed while it was being read. Run again once it has been written in full."
        ) from None


@contextmanager
def _remote(url: str) -> Iterator[tuple[Any, str]]:
    """A URL's file system and its path there. Whatever goes wrong within the block is a `DataError`."""
    import fsspec

    try:
        yield fsspec.url_to_fs(url)
    except GapfitError:
        raise
    except FileNotFoundError:
        raise DataError(f"Nothing was found at {origin_of(url)}. Check the address and your access.") from None
    except Exception as error:  # each file system has errors of its own
        raise DataError(f"Cannot read {origin_of(url)}: {cause_of(error, url)}") from None


def _remote_stamps(system: Any, inner: str, url: str) -> dict[str, list[tuple[str, Any]]]:
    system.invalidate_cache()
    web = url.startswith("http")  # fsspec takes a web page's links for the files of a folder
    found = {inner: system.info(inner)} if web else system.find(inner, detail=True)
    if files := {name: sorted(info.items()) for name, info in found.items() if not name.endswith("/")}:
        return files
    raise FileNotFoundError


def _download(url: str, folder: Path) -> Path:
    with _remote(url) as (system, inner):
        before = _remote_stamps(system, inner, url)
        target = folder / _local_name(PurePosixPath(origin_of(url)).name or "data")
        for name in before:
            within = PurePosixPath(name).relative_to(inner)
            if ".." in within.parts:
                raise ValueError(f"{name} lies outside the folder")
            local = target.joinpath(*map(_local_name, within.parts))
            local.parent.mkdir(parents=True, exist_ok=True)
            system.get_file(name, str(local))
        if not url.startswith("http"):  # one response is one version of the file
            _require_same(url, before, _remote_stamps(system, inner, url))
    return target


def _local_name(name: str) -> str:
    """A name from a URL or an archive, with the characters that Windows forbids escaped as Hive escapes them."""
    return re.sub(r'[<>:"\\|?*]', lambda found: f"%{ord(found[0]):02X}", name)


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A compressed file's content, under its inner name; any other file as it is."""
    if path.suffix.lower() not in _PACKED or path.is_dir():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        try:
            name, packed = _open_packed(path)
            target, most = (
                Path(folder, _local_name(name)),
                min(_most_unpacked(path), shutil.disk_usage(folder).free // 2),
            )
            with packed, target.open("wb") as plain:
                while chunk := packed.read(1 << 20):
                    plain.write(chunk)
                    if plain.tell() > most:
                        raise _too_large(path, most)
        except GapfitError:
            raise
        except Exception as error:  # each codec has errors of its own
            raise DataError(f"Cannot unpack {path.name}: {error}. Was it written in full?") from None
        yield target


def _most_unpacked(path: Path) -> int:
    return max(limits.UNPACKED_BYTES, limits.UNPACKED_RATIO * path.stat().st_size)


def _too_large(path: Path, most: int) -> LimitError:
    return LimitError(
        f"{path.name} unpacks to more than {most / 2**20:,.0f} MiB. The limit is {limits.UNPACKED_RATIO} times its "
        "size, and half of the temporary folder's free space. If it is sound, unpack it or save it as Parquet."
    )


def require_modest_archive(path: Path) -> None:
    """Hold a file that is a zip archive inside, as most workbooks are, to the limit on unpacking."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > (most := _most_unpacked(path)):
            raise _too_large(path, most)


def _open_packed(path: Path) -> tuple[str, IO[bytes]]:
    ending = path.suffix.lower()
    if ending == ".xz":
        import lzma

        return path.stem, lzma.open(path)
    if ending != ".zip":
        return path.stem, pa.input_stream(path, compression=_ARROW_CODECS[ending])
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise DataError(f"{path.name} must hold one file, but it holds {listing(names) or 'none'}. Unpack it.")
        return PurePosixPath(names[0]).name, archive.open(names[0])
