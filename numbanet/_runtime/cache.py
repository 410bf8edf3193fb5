"""The disk cache of machine code. Whatever goes wrong with it costs a compilation, never an error.

Its folder is named by a hash of all the package's sources and of the compiler's settings, so it cannot go stale.
Each entry is one checksummed file, put in place by a rename, so processes need no lock and no index.
"""

import contextlib
import functools
import hashlib
import importlib.machinery
import marshal
import os
import sys
import tempfile
import uuid
from pathlib import Path
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm
import numba

from .._simd.target import CPU_FEATURES, CPU_NAME, TARGET

_CHECKSUM_BYTES = 32


class ObjectCode(NamedTuple):
    symbol: str
    needs: list[str]  # the entries that this one calls
    objects: list[bytes]


def _hash_sources() -> str | None:
    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    try:
        sources = sorted(package.rglob("*.py"))
        for source in sources:
            digest.update(f"\0{source.relative_to(package).as_posix()}\0".encode() + source.read_bytes())
    except OSError:
        return None
    return digest.hexdigest() if sources else None


# Taken at import, so that it describes the code that is running even if the files change later.
SOURCE_HASH = _hash_sources()


@functools.cache
def folder() -> Path | None:
    """Where this build's entries live; None if there is no such place, or the sources cannot be read."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if SOURCE_HASH is None or not (numba.config.CACHE_DIR or os.path.isabs(home)):
        return None
    # The ending of an extension module's name tells the ABI: free-threaded and debug builds have their own.
    python = sys.implementation.cache_tag, importlib.machinery.EXTENSION_SUFFIXES
    compiler = python, numba.__version__, llvmlite.__version__, int(numba.config.OPT)
    build = SOURCE_HASH, compiler, llvm.get_process_triple(), CPU_NAME, CPU_FEATURES, TARGET
    return Path(numba.config.CACHE_DIR or home, "numbanet", hashlib.sha256(repr(build).encode()).hexdigest()[:24])


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def read(name: str) -> ObjectCode | None:
    place = folder()
    try:
        stored = (place / name).read_bytes() if place else b""
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return ObjectCode(*marshal.loads(content)) if checksum == _checksum(name, content) else None


def write(name: str, code: ObjectCode) -> None:
    place = folder()
    if place is None:
        return
    content, draft = marshal.dumps(tuple(code)), place / f"{uuid.uuid4().hex}.draft"
    try:
        place.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(_checksum(name, content) + content)
        draft.replace(place / name)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()


def entries() -> list[Path]:
    place = folder()
    return [entry for entry in place.glob("*") if entry.suffix != ".draft"] if place else []


def is_writable() -> bool:
    place = folder()
    if place is None:
        return False
    try:
        place.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=place, suffix=".draft", buffering=0) as probe:
            probe.write(b"?")
    except OSError:
        return False
    return True
