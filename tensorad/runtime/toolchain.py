"""The system's C compiler: finding it, choosing its flags, building shared libraries and loading them.

Everything that it answers is cached on disk, so a warm start runs no subprocess and parses no C.
"""

import functools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, TypeVar

import _cffi_backend

from tensorad.errors import BuildError
from tensorad.locks import delaying_forks
from tensorad.runtime import cache, host

T = TypeVar("T")

# With -fno-math-errno, which a vector sqrt needs, GCC turns sin(atan(NaN)) into 1 unless atan is not a built-in.
# Loops over integers and booleans are scalar in the source, and left to the compiler to vectorise.
_FLAGS = ("-O2", "-ftree-vectorize", "-ffp-contract=fast", "-fno-math-errno", "-fno-builtin-atan", "-fno-builtin-atanf")
_LIBRARY_FLAGS = ("-shared", "-fPIC", "-pipe", "-fvisibility=default")
# These change results, or make the library change the whole process's floating-point mode as it loads.
_UNSAFE_FLAG = re.compile(
    r"-Ofast|-f(fast|associative|reciprocal)-math|-funsafe-math-optimizations|-ffinite-math-only|-fapprox-func"
    r"|-fno-(honor-.*|signed-zeros)|-ffp-model=(fast|aggressive)|-fsingle-precision-constant|-mpc\d+|-mdaz-ftz"
)
_UNDO_A_WRAPPER = "-fno-fast-math"  # CC may be a script that adds flags of its own
# Threads may still be in a library's code when cffi would unload it.
_OPEN_FLAGS = os.RTLD_NOW | os.RTLD_LOCAL | os.RTLD_NODELETE

MAX_SOURCE_MB, MAX_BUILD_SECONDS = 32, 600
_TOO_LARGE = "write repeated statements as a recurrence or a sum, split the kernel, or use the NumPy back end"

NO_COMPILER = "no working C compiler was found: install gcc or clang, or set CC to one"


@dataclass(frozen=True)
class Toolchain:
    """A compiler with its flags, and the vector registers that its code may use."""

    command: tuple[str, ...]
    vector_bytes: int
    registers: int
    identity: str
    """Changes with the compiler's files, its flags and the CPU."""


def find() -> Toolchain | None:
    """The compiler that CC names (with any arguments), else the first of cc, gcc and clang that works."""
    return _find(os.environ.get("CC", "").strip(), os.environ.get("PATH", os.defpath))


def require() -> Toolchain:
    """`find()`, for work that cannot go on without a compiler."""
    if (toolchain := find()) is None:
        raise BuildError(NO_COMPILER)
    return toolchain


def load(source: str, declarations: str) -> tuple[Any, Any]:
    """Build C source, or take it from the cache, and give cffi's `(ffi, lib)` for the declared functions."""
    ffi = _ffi(declarations)
    return ffi, open_library(build(source), lambda path: ffi.dlopen(path, _OPEN_FLAGS))


def build(source: str, flags: Sequence[str] = ()) -> bytes:
    """The shared library that `source` compiles to."""
    with building(source, flags) as finish:
        return finish()


@contextmanager
def building(source: str, flags: Sequence[str] = (), depends_on: object = None) -> Iterator[Callable[[], bytes]]:
    """Start a build, and give the function that waits for its library. Leaving the block stops the compiler."""
    if len(source) > MAX_SOURCE_MB << 20:
        raise BuildError(f"the C source is larger than {MAX_SOURCE_MB} MB; {_TOO_LARGE}")
    toolchain = require()
    key = cache.key("library", toolchain.identity, source, (*_LIBRARY_FLAGS, *flags), depends_on)
    if (cached := cache.read(key)) is not None:
        yield lambda: cached
        return
    with _scratch(cache.folder()) as folder:
        (folder / "kernel.c").write_text(source, encoding="utf-8")
        command = [*toolchain.command, *_LIBRARY_FLAGS, *flags, str(folder / "kernel.c"), "-lm"]
        with _running([*command, "-o", str(folder / "kernel.so")], folder) as process:

            def finish() -> bytes:
                try:
                    messages = process.communicate(timeout=MAX_BUILD_SECONDS)[0]
                except subprocess.TimeoutExpired:
                    raise BuildError(f"the C compiler took more than {MAX_BUILD_SECONDS} s; {_TOO_LARGE}") from None
                if process.returncode != 0 and re.search("out of memory|memory exhausted|Killed", messages):
                    raise BuildError(f"the C compiler ran out of memory; {_TOO_LARGE}")
                if process.returncode != 0 or not (folder / "kernel.so").exists():
                    raise BuildError(f"the C compiler failed: {shlex.join(command)}\n{messages[:4000]}")
                library = (folder / "kernel.so").read_bytes()
                cache.write(key, library)
                return library

            yield finish


def open_library(library: bytes, opener: Callable[[str], T]) -> T:
    """Load a library from a file of its own, so that nothing that later happens to the cache can reach its pages."""
    failure = None
    for parent in (cache.folder(), None):  # either one may be full, or forbid running code
        try:
            with _scratch(parent) as folder:
                (folder / "loaded.so").write_bytes(library)
                return opener(str(folder / "loaded.so"))
        except (OSError, ImportError) as error:
            failure = error
    raise BuildError(f"compiled code cannot be loaded ({failure}); set TENSORAD_CACHE_DIR to a folder that allows it")


def open_symbols(library: bytes) -> Any:
    """Load a library with cffi's back end alone, for callers that spell out their few C types themselves."""
    return open_library(library, lambda path: _cffi_backend.load_library(path, _OPEN_FLAGS))


@functools.cache
def _find(variable: str, search_path: str) -> Toolchain | None:
    try:
        candidates = [shlex.split(variable)] if variable else [["cc"], ["gcc"], ["clang"]]
    except ValueError:
        return None
    if shutil.which(variable, path=search_path):  # a path with spaces in it
        candidates = [[variable]]
    for program, *arguments in candidates:
        if path := shutil.which(program, path=search_path):
            command = (os.path.abspath(path), *(word for word in arguments if not _UNSAFE_FLAG.fullmatch(word)))
            stamps = [_stamp(shutil.which(word, path=search_path)) for word in command]  # `ccache gcc` is two programs
            if toolchain := _describe(command, cache.key(command, stamps, _FLAGS, host.cpu_description())):
                return toolchain
    return None


def _stamp(path: str | None) -> object:
    if path is None:
        return None
    status = os.stat(path)
    return os.path.realpath(path), status.st_size, status.st_mtime_ns


def _describe(compiler: tuple[str, ...], identity: str) -> Toolchain | None:
    key = cache.key("toolchain", identity, cache.code_version())
    if (cached := cache.read(key)) is not None:
        command, *rest = json.loads(cached)
        return Toolchain(tuple(command), *rest)
    for target in _target_flags(compiler):
        command = (*compiler, _UNDO_A_WRAPPER, *_FLAGS, *target)
        if macros := _predefined_macros(command):
            toolchain = Toolchain(command, *_vector_registers(macros), cache.key(identity, command, macros))
            cache.write(key, json.dumps(astuple(toolchain)).encode())
            return toolchain
    return None


def _target_flags(compiler: Sequence[str]) -> list[tuple[str, ...]]:
    """Ways to ask for this CPU's instructions, best first. A target that CC names itself is respected."""
    if any(word.startswith(("-march=", "-mcpu=")) for word in compiler):
        return [()]
    if os.uname().machine in ("x86_64", "amd64"):
        return [("-march=native", "-mprefer-vector-width=512"), ("-march=native",), ()]
    return [("-mcpu=native",), ("-march=native",), ()]


def _predefined_macros(command: Sequence[str]) -> str | None:
    """What the compiler defines under these flags; None if it refuses them, or lacks the C library's headers."""
    with suppress(OSError), _running([*command, "-dM", "-E", "-include", "stdint.h", "-xc", os.devnull]) as process:
        macros = process.communicate()[0]
        if process.returncode == 0 and "__GNUC__" in macros:
            return macros
    return None


def _vector_registers(macros: str) -> tuple[int, int]:
    """Their width in bytes, and their number."""
    for macro, registers in (("__AVX512F__", (64, 32)), ("__AVX__", (32, 16)), ("__aarch64__", (16, 32))):
        if f"#define {macro} " in macros:
            return registers
    return 16, 16


@contextmanager
def _running(command: Sequence[str], temporaries: Path | None = None) -> Iterator["subprocess.Popen[str]"]:
    """A compiler that does not outlive the block, as after Ctrl-C; nor do the programs that it starts."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "TMPDIR": str(temporaries)} if temporaries else None,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def _scratch(parent: Path | None) -> Iterator[Path]:
    """A private folder for one job, in `parent` if that can be written to, else among the temporary files."""
    if kept := os.environ.get("TENSORAD_KEEP_DIR"):  # profilers and debuggers need the files to stay
        os.makedirs(kept, exist_ok=True)
        yield Path(tempfile.mkdtemp(dir=os.path.abspath(kept)))
        return
    try:
        folder = tempfile.mkdtemp(prefix=cache.SCRATCH_PREFIX, dir=parent)
    except OSError:
        folder = tempfile.mkdtemp(prefix="tensorad-")
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@functools.cache
def _ffi(declarations: str) -> Any:
    """cffi's view of C declarations, through the module that it precompiles them to: parsing them is slow."""
    key = cache.key("declarations", declarations, _cffi_backend.__version__, sys.version)
    namespace: dict[str, Any] = {}
    exec(cache.remember(key, lambda: _precompile(declarations)), namespace)
    return namespace["ffi"]


@delaying_forks()
def _precompile(declarations: str) -> bytes:
    import cffi.recompiler

    ffi = cffi.FFI()
    ffi.cdef(declarations)
    with _scratch(cache.folder()) as folder:
        cffi.recompiler.make_py_source(ffi, "declarations", str(folder / "declarations.py"))
        return (folder / "declarations.py").read_bytes()
