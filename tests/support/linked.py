"""Building a C program around an emitted function, and running it on NumPy arrays."""

import functools
import shutil
import subprocess
import tempfile

import numpy as np
import pytest

from tensorad.execution.executable import Executable

WARNINGS = ["-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

# Every array has exactly its stated size, so a sanitizer sees any access past one.
DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "{header}"

static int allocations;
void *__real_malloc(size_t);
void *__wrap_malloc(size_t bytes) {{ allocations++; return __real_malloc(bytes); }}
static void *garbage(size_t bytes) {{ return memset(malloc(bytes), 0xff, bytes); }}

int main(void) {{
    const size_t bytes[] = {{{bytes}}};
    enum {{ COUNT = sizeof bytes / sizeof *bytes }};
    void *data[COUNT];
    for (int i = 0; i < COUNT; i++) data[i] = garbage(bytes[i]);
    for (int i = 0; i < {inputs}; i++) if (fread(data[i], 1, bytes[i], stdin) != bytes[i]) exit(100);
    char *block = garbage({function}_workspace({sizes}) + 1);
    int status = 0;
    for (int given = 0; given < 2; given++) {{
        allocations = 0;
        status |= {function}({arguments}, given ? block + 1 : NULL);
        if (given && allocations) exit(101);
        for (int i = {inputs}; i < COUNT; i++) fwrite(data[i], 1, bytes[i], stdout), memset(data[i], 0xff, bytes[i]);
    }}
    for (int i = 0; i < COUNT; i++) free(data[i]);
    free(block);
    return status;
}}
"""


def require(compiler, *flags):
    """Skips the test unless the compiler is there, with the run-time libraries that these flags need."""
    if not (shutil.which(compiler) and _works(compiler, flags)):
        pytest.skip(f"needs {compiler} {' '.join(flags)}")


@functools.cache
def _works(compiler, flags):
    with tempfile.TemporaryDirectory() as folder:
        command = [compiler, *flags, "-xc", "-", "-o", f"{folder}/probe"]
        built = subprocess.run(command, input=b"int main(void) { return 0; }", capture_output=True)
        return built.returncode == 0 and subprocess.run([f"{folder}/probe"], capture_output=True).returncode == 0


def build(folder, *command):
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (0, ""), finished.stderr[:3000]


def run(folder, stem, function, program, arguments, keywords, command):
    """The status, and the results without a workspace and with one. Fails if the second call allocates."""
    executable = Executable(program, "numpy")
    bound = executable.bind(arguments, keywords)
    results = [np.empty_like(result) for result in executable.run([a * 0 for a in arguments], keywords)]
    types = {"d": "double", "f": "float", "l": "int64_t", "?": "uint8_t"}
    passed = [f"data[{at}]" if a.ndim else f"*({types[a.dtype.char]} *)data[{at}]" for at, a in enumerate(arguments)]
    passed += [f"data[{len(arguments) + at}]" for at in range(len(results))]
    sizes = list(map(str, bound.sizes.values()))
    driver = DRIVER.format(
        header=f"{stem}.h",
        function=function,
        bytes=", ".join(str(array.nbytes) for array in (*arguments, *results)),
        inputs=len(arguments),
        sizes=", ".join(sizes),
        arguments=", ".join(sizes + passed),
    )
    (folder / "driver.c").write_text(driver)
    build(folder, *command, "driver.c", f"{stem}.c", "-o", "driver", "-Wl,--wrap=malloc", "-lm")
    finished = subprocess.run(folder / "driver", input=b"".join(a.tobytes() for a in arguments), capture_output=True)
    assert finished.returncode in range(4) and not finished.stderr, finished.stderr.decode()[:3000]
    ends = np.cumsum([result.nbytes for result in results * 2])
    both = [
        np.frombuffer(finished.stdout[end - like.nbytes : end], like.dtype).reshape(like.shape)
        for end, like in zip(ends, results * 2, strict=True)
    ]
    return finished.returncode, both[: len(results)], both[len(results) :]
