"""The memory limits of Linux's control groups, as containers, Slurm and systemd set them."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_LIMIT_FILES = {"cgroup2": "memory.max", "cgroup": "memory.limit_in_bytes"}


def _lines(file: Path) -> list[str]:
    try:
        return os.fsdecode(file.read_bytes()).splitlines()
    except OSError:
        return []


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _own_groups(process: Path) -> Iterator[tuple[str, PurePosixPath]]:
    """The process's group in each hierarchy that can limit memory, with the type of that one's file system."""
    for line in _lines(process / "cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or "memory" in controllers.split(","):
            yield "cgroup" if controllers else "cgroup2", PurePosixPath(group)


def _limit_files(process: Path) -> Iterator[Path]:
    groups = dict(_own_groups(process))
    for line in _lines(process / "mountinfo"):
        mount, _, file_system = line.partition(" - ")
        if group := groups.get(kind := file_system.partition(" ")[0]):
            root, folder = map(_unescaped, mount.split(" ")[3:5])  # a container's mount shows only a subtree
            if group.is_relative_to(root) and ".." not in group.parts:
                inner = group.relative_to(root)
                yield from (Path(folder, level, _LIMIT_FILES[kind]) for level in (inner, *inner.parents))


def memory_limits(process: Path = Path("/proc/self")) -> Iterator[int]:
    """Those of the process's own group and of every group above it, since each of them binds."""
    for file in _limit_files(process):
        with contextlib.suppress(ValueError, OSError):  # it says "max", or memory is not controlled there
            yield int(file.read_text())
