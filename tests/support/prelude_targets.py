"""Build a C program on the prelude for each instruction set and compiler that this machine can run."""

import platform
import shutil
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest

from tensorad.emit.prelude import prelude

TUNED = "-O2 -ffp-contract=fast -fno-math-errno"
SANITIZED = "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"


@dataclass(frozen=True)
class Target:
    compiler: str
    flags: str
    emulator: tuple[str, ...] = ()

    def skip_unless_runnable(self):
        for tool in (self.compiler, *self.emulator):
            if not shutil.which(tool):
                pytest.skip(f"{tool} is not installed")
        if "-mavx2" in self.flags and not _has_avx2():
            pytest.skip("the processor lacks AVX2")

    def build(self, code, dtype, directory):
        """The command that runs `code`, compiled after its prelude with every warning an error."""
        self.skip_unless_runnable()
        source, program = directory / "main.c", directory / "main"
        single = int(np.dtype(dtype) == np.float32)
        source.write_text(f"#define TA_SINGLE {single}\n{prelude(code)}\n{code}")
        command = [self.compiler, *self.flags.split(), "-Wall", "-Wextra", "-Werror", source, "-o", program, "-lm"]
        built = subprocess.run(command, capture_output=True, text=True)
        assert built.returncode == 0, built.stderr
        return [*self.emulator, program]


def _has_avx2():
    if platform.machine() != "x86_64":
        return False
    macros = subprocess.run(["cc", "-march=native", "-dM", "-E", "-"], input="", capture_output=True, text=True)
    return "__AVX2__" in macros.stdout


TARGETS = {
    "native": Target("cc", f"{TUNED} -march=native"),
    "avx2": Target("cc", f"{TUNED} -mavx2 -mfma"),
    "plain": Target("cc", "-O2 -std=c11"),
    "clang": Target("clang", f"{TUNED} -march=native -std=c11"),
    "neon": Target("aarch64-linux-gnu-gcc", f"{TUNED} -static", ("qemu-aarch64",)),
}
