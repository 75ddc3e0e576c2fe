"""Files, directories and compressed archives, opened as a sequence of uncompressed byte streams."""

import bz2
import gzip
import io
import lzma
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import pyarrow as pa

from ..storage import limits
from ..storage.directories import attach_path_to_errors
from ..transit.errors import ConfigError, DataError

StreamOpener = Callable[[], io.BufferedIOBase | pa.NativeFile]

DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], io.BufferedIOBase | pa.NativeFile]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(pa.PythonFile(stream, "r"), "zstd"),
}
ARCHIVE_ERRORS = (zipfile.BadZipFile, tarfile.TarError)
DECOMPRESSION_ERRORS = (EOFError, OSError, RuntimeError, zlib.error, lzma.LZMAError, *ARCHIVE_ERRORS)


@dataclass(frozen=True)
class Source:
    """One file's bytes. The stream is seekable, and is closed when the next source is opened."""

    name: str
    stream: IO[bytes]
    is_member: bool = False  # found in a directory or an archive, rather than named by the user
    truncation_error: str | None = None  # why the stream ends early

    def __post_init__(self) -> None:
        # A file name need not be valid UTF-8, and it is written to output tables.
        object.__setattr__(self, "name", self.name.encode(errors="replace").decode())

    @classmethod
    def from_bytes(cls, name: str, content: bytes) -> "Source":
        return cls(name, io.BytesIO(content))

    def read_head(self, size: int) -> bytes:
        """Return the first `size` bytes, and rewind the stream."""
        self.stream.seek(0)
        content = self.stream.read(size)
        self.stream.seek(0)
        return content

    def read_document(self) -> bytes:
        """Return all bytes, up to MAX_DOCUMENT_BYTES, for formats that cannot be parsed incrementally."""
        size = self.stream.seek(0, io.SEEK_END)
        limits.check_document_size(self.name, size)
        return self.read_head(size)


def list_files(paths: Sequence[Path | str]) -> dict[Path, bool]:
    """Map each distinct file under `paths` to whether it was found in a directory, in sorted order."""
    files: dict[Path, bool] = {}
    for path in map(Path, paths):
        if path.is_dir():
            visible = (file for file in path.rglob("*") if not _is_hidden_file(file.relative_to(path).as_posix()))
            members = list(filter(Path.is_file, visible))
            if not members:
                raise ConfigError(f"the directory {path} holds no files")
            files = dict.fromkeys(members, True) | files
        elif path.exists():
            files[path] = False
        else:
            raise ConfigError(f"no such file or directory: {path}")
    return dict(sorted(files.items()))


def open_sources(path: Path, is_member: bool = False) -> Generator[Source, None, None]:
    """Yield the file at `path` or, if it is compressed, the files inside it."""
    with path.open("rb") as stream:
        if stream.seekable():
            yield from unpack_source(Source(str(path), stream, is_member))
        else:
            unpacker = _Unpacker(str(path), file_bytes=1 << 62)  # a pipe has no size, and so no limit
            yield from unpacker.copy_stream(str(path), lambda: stream, is_member, depth=0)


def unpack_source(source: Source) -> Generator[Source, None, None]:
    """Yield `source` or, if it is compressed, the files inside it."""
    yield from _Unpacker(source.name, source.stream.seek(0, io.SEEK_END)).unpack_source(source)


def _is_hidden_file(name: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(name).parts)


class _Unpacker:
    """Decompresses one file to temporary storage, a member at a time, within one byte limit."""

    def __init__(self, name: str, file_bytes: int) -> None:
        self.name, self.file_bytes, self.decoded_bytes = name, file_bytes, 0

    def unpack_source(self, source: Source, depth: int = 0) -> Iterator[Source]:
        head = source.read_head(512)
        decompress = next((open_stream for magic, open_stream in DECOMPRESSORS.items() if head.startswith(magic)), None)
        is_zip, is_tar = head.startswith(b"PK\x03\x04"), head[257:262] == b"ustar"
        if not (decompress or is_zip or is_tar):
            yield source
        elif depth >= limits.MAX_ARCHIVE_DEPTH:
            raise limits.LimitError(f"{self.name} nests archives over the limit of {limits.MAX_ARCHIVE_DEPTH}")
        elif decompress:
            yield from self.copy_stream(source.name, lambda: decompress(source.stream), source.is_member, depth + 1)
        else:
            try:
                for name, open_stream in _iter_zip_members(source) if is_zip else _iter_tar_members(source):
                    if not _is_hidden_file(name):
                        yield from self.copy_stream(f"{source.name}/{name}", open_stream, True, depth + 1)
            except (*ARCHIVE_ERRORS, NotImplementedError) as error:
                yield Source(source.name, io.BytesIO(), source.is_member, str(error))

    def copy_stream(self, name: str, open_stream: StreamOpener, is_member: bool, depth: int) -> Iterator[Source]:
        with tempfile.SpooledTemporaryFile(32 * limits.MEBIBYTE) as spool_file:
            blocks = _BlockReader(open_stream)
            for block in blocks:
                self.decoded_bytes += len(block)
                limits.check_expansion(self.name, self.file_bytes, self.decoded_bytes)
                with attach_path_to_errors(tempfile.gettempdir()):
                    spool_file.write(block)
            yield from self.unpack_source(Source(name, spool_file, is_member, blocks.error), depth)


class _BlockReader:
    """The readable blocks of a compressed stream, which is truncated if its writer was killed."""

    def __init__(self, open_stream: StreamOpener) -> None:
        self.open_stream = open_stream
        self.error: str | None = None

    def __iter__(self) -> Iterator[bytes]:
        try:
            stream = self.open_stream()
            read = stream.read if isinstance(stream, pa.NativeFile) else stream.read1
            while block := read(limits.MEBIBYTE):
                yield block
        except DECOMPRESSION_ERRORS as error:
            self.error = str(error)


def _iter_zip_members(source: Source) -> Iterator[tuple[str, StreamOpener]]:
    with zipfile.ZipFile(source.stream) as archive:
        if "xl/workbook.xml" in archive.namelist():
            raise DataError(f"{source.name} is an Excel workbook: save the sheet as CSV")
        for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
            if not entry.is_dir():
                yield entry.filename, partial(archive.open, entry)


def _iter_tar_members(source: Source) -> Iterator[tuple[str, StreamOpener]]:
    with tarfile.open(fileobj=source.stream, mode="r:") as archive:
        for entry in archive:
            if entry.isfile():
                yield entry.name, partial(archive.extractfile, entry)
