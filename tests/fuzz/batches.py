"""Many kernels in one C program, which runs in a process of its own."""

import io
import math
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tensorad.emit.c.kernel import Kernel
from tensorad.emit.prelude import prelude
from tensorad.execution.binding import numpy_dtype
from tensorad.ir.sizes import result_shapes
from tensorad.runtime import toolchain
from tensorad.templating import render

HERE = Path(__file__).parent
SANITIZED = "-DSANITIZED -fsanitize=address,undefined -fno-sanitize-recover=all"
WIDTHS = {16: "", 32: "-mavx2 -mfma"}


@dataclass(frozen=True)
class Build:
    """The vectors need not be those that a kernel was scheduled for."""

    dtype: str = "float64"
    vector_bytes: int = 64
    flags: str = "-O0"

    def command(self):
        """Unoptimised code builds several times faster without inlining, and faster still with Clang."""
        found = toolchain.find()
        compiler, *tuning = found.command
        width = WIDTHS[self.vector_bytes].split() if self.vector_bytes < found.vector_bytes else tuning
        flags = [*width, *self.flags.split(), "-Wall", "-Wextra", "-Werror", "-pipe"]
        if "-O0" not in flags:
            return [compiler, *flags]
        # One unrolled copy of a guard may well be `k >= 1 && k < 1`.
        quiet = "-Wno-tautological-overlap-compare"
        return [shutil.which("clang") or compiler, *flags, "-Dalways_inline=unused", quiet]


class CrashError(Exception):
    """The C compiler refused a kernel, or the kernel died."""


def kernel_source(schedule, number, dtype):
    code = render("kernel.c.j2", kernel=Kernel(schedule, f"kernel{number}", dtype == "float32"))
    hosted = render("hosted.c.j2").replace("kernel_", f"kernel{number}_")
    return code + hosted.replace("ta_bytes", f"bytes{number}").replace("ta_run", f"run{number}")


def run_batch(build, sources, calls):
    """For each call (number, program, sizes, arguments): its outputs, an IndexError if a check failed, or a crash."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "batch")
        built = subprocess.run(
            [*build.command(), "-xc", "-", "-o", program, "-lm"],
            input=_whole_source(sources, build.dtype),
            capture_output=True,
            text=True,
        )
        if built.returncode == 0:
            return _run(program, list(sources), calls, build.dtype)
    if len(sources) == 1:
        return [CrashError(built.stderr[:1500])] * len(calls)
    alone = {n: iter(run_batch(build, {n: sources[n]}, [c for c in calls if c[0] == n])) for n in sources}
    return [next(alone[call[0]]) for call in calls]


def _whole_source(sources, dtype):
    fields = (
        "size_t (*bytes)(const int64_t *, int); int (*run)(const int64_t *, void *const *, void *, const ta_threads *);"
    )
    table = f"static const struct {{ {fields} }} kernels[] = {{{', '.join(f'{{bytes{n}, run{n}}}' for n in sources)}}};"
    code = "\n".join([(HERE / "arena.h").read_text(), *sources.values(), table, (HERE / "driver.c").read_text()])
    return f"#define TA_SINGLE {int(dtype == 'float32')}\n{prelude(code)}\n{code}"


def _run(executable, numbers, calls, dtype):
    results = []
    while pending := calls[len(results) :]:
        requests = b"".join(_request(numbers.index(number), *call, dtype) for number, *call in pending)
        environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=1"}
        ran = subprocess.run([executable], input=requests, capture_output=True, env=environment)
        replies = io.BytesIO(ran.stdout)
        for _, program, sizes, _ in pending:
            if not (status := replies.read(8)):
                results.append(CrashError(f"exit status {ran.returncode}\n{ran.stderr.decode()[:900]}"))
                break
            outputs = [
                np.frombuffer(replies.read(math.prod(shape) * element.itemsize), element).reshape(shape)
                for shape, element in _outputs(program, sizes, dtype)
            ]
            results.append(IndexError() if any(status) else outputs)
    return results


def _outputs(program, sizes, dtype):
    kinds = (program.tensors[name].kind for name in program.outputs)
    return list(zip(result_shapes(program, sizes), (numpy_dtype(kind, dtype) for kind in kinds), strict=True))


def _request(position, program, sizes, arguments, dtype):
    def numbers(*values):
        return np.array(values, np.int64).tobytes()

    parts = [
        numbers(position, len(sizes), *(sizes[s.name] for s in program.sizes), len(arguments), len(program.outputs))
    ]
    for name, argument in zip(program.inputs, arguments, strict=True):
        data = np.asarray(argument, numpy_dtype(program.tensors[name].kind, dtype)).tobytes()
        parts += [numbers(len(data)), data]
    outputs = _outputs(program, sizes, dtype)
    return b"".join([*parts, numbers(*(math.prod(shape) * element.itemsize for shape, element in outputs))])
