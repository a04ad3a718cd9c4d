"""The disk cache: byte strings under keys, private to one user and bounded in size.

It is only ever an aid. An entry carries a checksum and appears by an atomic rename, so there are no locks, a damaged
entry is a miss, and a folder that cannot be used is an empty cache.
"""

import functools
import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tensorad.runtime import host
from tensorad.templating import TEMPLATES

DEFAULT_LIMIT_MB = 512
SCRATCH_PREFIX = "tensorad-scratch-"
_OWN_NAME = re.compile(f"[0-9a-f]{{64}}|{SCRATCH_PREFIX}.*")
_ABANDONED_AFTER_SECONDS = 3600
_CHECKSUM_BYTES = hashlib.sha256().digest_size

_written_since_trim: dict[Path, int] = {}


def key(*parts: object) -> str:
    """The key of whatever `parts` determine. Their `repr` must be complete, and the same in every process."""
    return digest(ascii(parts).encode())


def digest(content: bytes) -> str:
    """A short name for these bytes."""
    return hashlib.sha256(content).hexdigest()


@functools.cache
def code_version() -> str:
    """A digest of tensorad's own code and templates: a part of the key of anything that they generate."""
    code = hashlib.sha256()
    for root in (Path(__file__).parent.parent, TEMPLATES):
        for parent, folders, files in os.walk(root):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            for name in sorted(files):
                with suppress(OSError), open(os.path.join(parent, name), "rb") as file:
                    code.update(file.read())
    return code.hexdigest()


def location() -> Path:
    """Where the entries go. Each user has a subfolder, so TENSORAD_CACHE_DIR may be shared, or hold other files."""
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    root = os.environ.get("TENSORAD_CACHE_DIR") or os.path.join(home, "tensorad")
    return Path(os.path.abspath(os.path.expanduser(root)), f"user-{os.geteuid()}")


def folder() -> Path | None:
    """`location()`, created if need be; None unless it is this user's alone, since entries are run as code."""
    path = location()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.mkdir(mode=0o700, exist_ok=True)
        status = path.lstat()
    except OSError:
        return None
    return path if stat.S_ISDIR(status.st_mode) and _is_private(status) else None


def read(key: str) -> bytes | None:
    """What `write` stored under the key, if it is there and whole."""
    if (parent := folder()) is None:
        return None
    try:
        with open(parent / key, "rb") as file:
            stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if checksum != _checksum(key, content):
        return None
    with suppress(OSError):
        os.utime(parent / key)  # eviction goes by the time of last use
    return content


def write(key: str, content: bytes) -> None:
    """Store an entry, if that is possible, under a result of `key`."""
    if (parent := folder()) is None:
        return
    with suppress(OSError):
        descriptor, partial = tempfile.mkstemp(prefix=SCRATCH_PREFIX, dir=parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, content) + content)
            os.replace(partial, parent / key)
        except BaseException:
            os.unlink(partial)
            raise
        # Listing the folder is slow beside one write: do it at a process's first write, and then now and again.
        limit = _limit()
        _written_since_trim[parent] = _written_since_trim.get(parent, limit) + len(content)
        if _written_since_trim[parent] > limit // 16:
            _written_since_trim[parent] = 0
            _trim(parent, limit - limit // 16)


def remember(key: str, compute: Callable[[], bytes]) -> bytes:
    """The entry under the key, computed and stored if it is missing."""
    if (content := read(key)) is None:
        write(key, content := compute())
    return content


def usage() -> tuple[int, int]:
    """The number of entries, and their bytes."""
    entries = _listing(folder())
    return len(entries), sum(status.st_size for _, status in entries)


def clear() -> None:
    """Remove every entry. Running processes keep the code that they have loaded."""
    for path, status in _listing(folder()):
        if not _is_in_use(path, status):
            _remove(path)


def _trim(parent: Path, limit: int) -> None:
    """Remove what killed processes left behind, and the least recently used entries beyond `limit` bytes."""
    total = 0
    for path, status in sorted(_listing(parent), key=lambda entry: -entry[1].st_mtime_ns):
        if not _is_in_use(path, status):
            total += status.st_size
            if total > limit or path.name.startswith(SCRATCH_PREFIX):
                _remove(path)


def _limit() -> int:
    return host.configured_bytes("TENSORAD_CACHE_MB", DEFAULT_LIMIT_MB)


def _listing(parent: Path | None) -> list[tuple[Path, os.stat_result]]:
    """Only what tensorad made: the folder may have been the user's before it was the cache."""
    entries = []
    for path in parent.glob("*") if parent else ():
        with suppress(OSError):  # another process removed it
            if _OWN_NAME.fullmatch(path.name):
                entries.append((path, path.lstat()))
    return entries


def _is_in_use(path: Path, status: os.stat_result) -> bool:
    return path.name.startswith(SCRATCH_PREFIX) and time.time() - status.st_mtime < _ABANDONED_AFTER_SECONDS


def _remove(path: Path) -> None:
    try:
        path.unlink()
    except OSError:
        shutil.rmtree(path, ignore_errors=True)


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
