"""Where a file is: on a disk, or in an object store that `pyarrow.fs` reaches."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode

from ctrkit.errors import SettingsError, StorageError

_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"}
# `Path` leaves one slash of the two. A secret may hold a slash, and a lone ? is a wildcard.
_SCHEME = re.compile(r"(s3a?|gc?s|file)(?=:/)|[a-z][a-z0-9+]+(?=://)", re.IGNORECASE)
_ADDRESS = re.compile(r"/*(?:([^/:@]*:[^@]*|[^/@]*)@)?(.*?)(?:\?(\w+=.*))?", re.DOTALL)
BUFFER_BYTES = 1 << 20  # each read is a request


class Status(NamedTuple):
    st_size: int
    st_mtime: float


@dataclass(frozen=True, order=True)
class Remote:
    """An object or a prefix, with the methods of `Path` that apply. Its text holds no secret."""

    scheme: str
    key: PurePosixPath  # starts with the bucket
    login: str = field(default="", compare=False, repr=False)
    query: str = field(default="", compare=False, repr=False)
    listed: Any = field(default=None, compare=False, repr=False)  # the `FileInfo` of a listing

    def __str__(self) -> str:
        return f"{self.scheme}://{self.key}"

    def __truediv__(self, name: str) -> "Remote":
        return self._at(self.key / name)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def stem(self) -> str:
        return self.key.stem

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def suffixes(self) -> list[str]:
        return self.key.suffixes

    @property
    def parts(self) -> tuple[str, ...]:
        return self.key.parts

    @property
    def parent(self) -> "Remote":
        """A bucket is its own parent, as a root is."""
        return self._at(self.key.parent) if len(self.parts) > 1 else self

    def with_name(self, name: str) -> "Remote":
        return self.parent / name

    def absolute(self) -> "Remote":
        return self

    resolve = absolute

    def exists(self) -> bool:
        return bool(self._info().type.name != "NotFound")

    def is_file(self) -> bool:
        return bool(self._info().is_file)

    def is_dir(self) -> bool:
        return bool(self._info().type.name == "Directory")

    def stat(self) -> Status:
        info = self._info()
        return Status(info.size or 0, (info.mtime_ns or 0) / 1e9)

    def as_listed(self) -> "Remote":
        """Return a location that remembers the object's type and size."""
        return replace(self, listed=self._info())

    def listing(self, recursive: bool = False) -> list["Remote"]:
        from pyarrow.fs import FileInfo, FileSelector, FileType

        selector = FileSelector(str(self.key), allow_not_found=True, recursive=recursive)
        with self.reaching("list") as store:
            found = {PurePosixPath(info.path): info for info in store.get_file_info(selector)}
        # GCS leaves out the folders that the keys only imply.
        for folder in {above for key in found for above in key.parents}:
            found[folder] = FileInfo(str(folder), FileType.Directory)
        depth = len(self.parts)
        return [self._at(key, info) for key, info in found.items() if len(key.parts) > depth]

    def revision(self) -> tuple[object, ...]:
        """Return something that changes with each write. The time alone is in whole seconds."""
        with self.reaching("read") as store, store.open_input_file(str(self.key)) as file:
            return _revision(file)

    def unlink(self, missing_ok: Literal[True]) -> None:
        if self.is_file():
            with self.reaching("delete") as store:
                store.delete_file(str(self.key))

    @contextmanager
    def input_file(self) -> Iterator[Any]:
        """Yield a seekable Arrow file. Each read is of the object as it then is, so check it."""
        import pyarrow as pa

        if self.listed is not None and self.listed.size <= BUFFER_BYTES:
            yield pa.BufferReader(_small_content(self, self.listed))
            return
        with self.reaching("read") as store:
            file = store.open_input_file(str(self.key))
        try:
            with file:
                revision = _revision(file)
                yield file
        except OSError as error:
            raise self._failure("read", str(error)) from None
        if self.revision() != revision:
            raise self._failure("read", "it was replaced while it was being read")

    @contextmanager
    def open(self, mode: Literal["rb"]) -> Iterator[IO[bytes]]:
        with self.input_file() as file:
            yield io.BufferedReader(file, BUFFER_BYTES)

    def download(self, target: Path) -> None:
        with self.open("rb") as source, target.open("wb") as copy:
            while chunk := source.read(16 * BUFFER_BYTES):
                copy.write(chunk)

    def upload(self, source: Path) -> None:
        """Replace the object with the whole file, or leave it as it was.

        Arrow commits whatever a stream holds when it is closed or collected, unless a write has
        failed. So all goes in one write, on a thread that Ctrl-C cannot stop before that write.
        """
        from concurrent.futures import ThreadPoolExecutor

        import pyarrow as pa

        def send(store: Any, content: Any) -> None:
            with store.open_output_stream(str(self.key), compression=None) as stream:
                stream.write(content)

        with (
            self.reaching("write") as store,
            pa.memory_map(str(source)) as file,
            ThreadPoolExecutor(1) as thread,
        ):
            thread.submit(send, store, file.read_buffer()).result()

    def options(self) -> dict[str, str]:
        """Return the options of Arrow's URI. Given an endpoint, it asks AWS for no region."""
        options, variable = dict(parse_qsl(self.query)), os.environ.get
        if self.scheme == "s3":
            if endpoint := variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL"):
                options.setdefault("endpoint_override", endpoint)
            region = variable("AWS_REGION") or variable("AWS_DEFAULT_REGION")
            if region and "endpoint_override" in options:
                options.setdefault("region", region)
        else:
            options.setdefault("retry_limit_seconds", "30")  # Arrow would try for 15 minutes
        return options

    @contextmanager
    def reaching(self, action: str) -> Iterator[Any]:
        """Yield the file system, and name the address in any error."""
        import pyarrow as pa

        root = _url(self.scheme, self.login, self.parts[0], urlencode(self.options()))
        names = sorted(name for name in os.environ if name.startswith(("AWS_", "GOOGLE_")))
        try:
            yield _file_system(root, os.getpid(), *map(os.environ.get, names))
        except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise self._failure(action, str(error).replace(root, str(self))) from None

    def _failure(self, action: str, cause: str) -> StorageError:
        return StorageError(f"cannot {action} {self}: {self.redacted(cause)}")

    def redacted(self, text: str) -> str:
        secret = self.login.partition(":")[2]
        for hidden in filter(None, (self.query, secret, unquote(secret))):
            text = text.replace(hidden, "***")
        return text

    def _at(self, key: PurePosixPath, listed: Any = None) -> "Remote":
        return replace(self, key=key, listed=listed)

    def _info(self) -> Any:
        if self.listed is not None:
            return self.listed
        with self.reaching("reach") as store:
            return store.get_file_info(str(self.key))


Location = Path | Remote
Where = str | os.PathLike[str] | Remote


def locate(where: Where) -> Location:
    """Interpret a path or a URL. An object's key is taken as it is written."""
    if isinstance(where, Remote):
        return where
    text = os.fspath(where)
    if not (match := _SCHEME.match(text)):
        return Path(text)
    scheme, rest = match[0].lower(), text[match.end() + 1 :]
    if scheme == "file":
        from urllib.request import url2pathname

        if not (local := re.fullmatch(r"(?://(?:localhost)?)?(/(?!/).*)", rest, re.DOTALL)):
            raise SettingsError("a file:// address takes an absolute path: file:///data/log.csv")
        return Path(url2pathname(local[1]))
    if scheme not in _SCHEMES:
        raise SettingsError(f"cannot open {scheme}:// addresses; give a path, s3:// or gs://")
    address = _ADDRESS.fullmatch(rest)
    assert address
    login, key, query = address.groups("")
    if not re.match(r"[\w.-]+(/|$)", key) or not PurePosixPath(key).parts:
        raise SettingsError(f"the address must start with a bucket's name: {scheme}://bucket/key")
    login = ":".join(quote(unquote(part), safe="") for part in login.split(":", 1))
    return Remote(_SCHEMES[scheme], PurePosixPath(key), login, query)


def address_of(path: Location) -> str:
    """Return the text that `locate` takes back, secrets included, for another process."""
    if isinstance(path, Path):
        return str(path)
    return _url(path.scheme, path.login, str(path.key), path.query)


def input_file(path: Location) -> Any:
    """Return a context that gives a seekable Arrow file of the stored bytes."""
    import pyarrow as pa

    return pa.OSFile(str(path)) if isinstance(path, Path) else path.input_file()


@contextmanager
def input_stream(path: Location, *, buffered: bool = False) -> Iterator[Any]:
    """Yield an Arrow stream, decompressed as the name says. A plain, unbuffered one seeks."""
    import pyarrow as pa

    if isinstance(path, Path):
        with pa.input_stream(path) as stream:
            yield stream
        return
    codec = None
    with suppress(TypeError, ValueError):  # Arrow raises either for a name without a codec
        codec = pa.Codec.detect(path.name).name
    buffer = BUFFER_BYTES if codec or buffered else None
    with path.input_file() as file, pa.input_stream(file, codec, buffer) as stream:
        yield stream


def _revision(file: Any) -> tuple[object, ...]:
    return file.size(), *map(file.metadata().get, ("ETag", "generation"))


def _url(scheme: str, login: str, key: str, query: str) -> str:
    return f"{scheme}://{login and login + '@'}{key}{query and '?' + query}"


@lru_cache(maxsize=16)
def _file_system(root: str, *_context: object) -> Any:
    """A client keeps its connections and credentials, so it serves one process and environment."""
    from pyarrow.fs import FileSystem

    return FileSystem.from_uri(root)[0]


@lru_cache(maxsize=4)
def _small_content(path: Remote, listed: Any) -> Any:
    """A file is opened several times in a row, to find its format, its dialect and its header."""
    with path.reaching("read") as store, store.open_input_file(listed.path) as file:
        return file.read_buffer()
