"""What this process may use of the machine: its CPU, its cores and its memory."""

import functools
import os
from contextlib import suppress
from pathlib import Path

MAX_THREADS = 256
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU implementer", "CPU part", "isa", "cpu\t")


def cpu_description() -> str:
    """Differs between any two CPUs for which a compiler's "native" target could differ."""
    system = os.uname()
    with suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        first_core = iter(lambda: file.readline().strip(), "")
        if features := [line for line in first_core if line.startswith(_CPU_FIELDS)]:
            return "\n".join([system.sysname, system.machine, *features])
    return " ".join(system)  # with no list of features, code is good for this one host


def thread_count() -> int:
    """OMP_NUM_THREADS if it is set, else the cores that CPU affinity and a container's quota allow."""
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        return min(int(requested), MAX_THREADS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    match _container_limit("cpu.max"):
        case [quota, period]:
            cores = min(cores, -(-quota // period))
    return min(cores, MAX_THREADS)


def configured_bytes(variable: str, default_megabytes: int) -> int:
    """An amount of memory that an environment variable may give in megabytes."""
    megabytes = os.environ.get(variable, "").strip()
    return (int(megabytes) if megabytes.isdecimal() else default_megabytes) << 20


@functools.cache
def memory_bytes() -> int:
    """The machine's memory, or a container's share of it."""
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_container_limit("memory.max")])


def _container_limit(name: str) -> list[int]:
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):  # no limit reads "max"
        return []
