"""Headers work from C and C++ beside the standard ones and beside each other, whatever things are called."""

import re
import subprocess

import pytest
from support import linked

from tensorad.cli import main

STANDARD = "assert complex ctype errno fcntl float inttypes limits math signal stdio stdlib string sys/stat time unistd"
AWKWARD = """
input double[I], y1[I], α[I], alpha[I], class, work, NULL, errno, kernel_frame, kernel_prepare, EINVAL, SIGINT, INT8_C
input ta_vec[I], size_t, _Bool, __x, memset, exp, int64_t, sizes, kernel, KERNEL_OK, Ω, 变量, st_mtime, kernel_execute
int[new] = double[new]*y1[new] + α[new]*alpha[new] + ta_vec[new]
return = sum_for int[for]^2 * (class + work + NULL + errno + kernel_frame + kernel_prepare + EINVAL + SIGINT + INT8_C
    + size_t + _Bool + __x + memset + exp + int64_t + sizes + kernel + KERNEL_OK + Ω + 变量 + st_mtime + kernel_execute)
"""


def compile_kernel(folder, stem, text, *options):
    """The header that `tensorad compile` writes, and the name of the function in it."""
    (folder / f"{stem}.tdsl").write_text(text, encoding="utf-8")
    before = set(folder.glob("*.h"))
    assert not main(["compile", str(folder / f"{stem}.tdsl"), "-o", str(folder), *options])
    (header,) = set(folder.glob("*.h")) - before
    return header, re.search(r"^int (\w+)\(", header.read_text(encoding="utf-8"), re.MULTILINE)[1]


def link_and_run(folder, compiler, headers, body):
    c_compiler, source = {"g++": ("gcc", "program.cpp"), "clang++": ("clang", "program.cpp")}.get(
        compiler, (compiler, "program.c")
    )
    linked.require(compiler)
    includes = [f"<{name}.h>" for name in STANDARD.split()] + [f'"{header.name}"' for header in headers * 2]
    text = "".join(f"#include {each}\n" for each in includes) + f"int main(void) {{\n{body}\n}}\n"
    (folder / source).write_text(text, encoding="utf-8")
    linked.build(folder, c_compiler, *linked.WARNINGS, "-c", *(header.with_suffix(".c") for header in headers))
    objects = [header.with_suffix(".o") for header in headers]
    linked.build(folder, compiler, *linked.WARNINGS, "-pedantic", source, *objects, "-o", "main", "-lm")
    return subprocess.run(folder / "main", capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.parametrize("compiler", ["gcc", "g++", "clang++"])
def test_awkward_names_in_a_formula(compiler, tmp_path):
    header, function = compile_kernel(tmp_path, "kernel", AWKWARD, "--wrt", "α")
    assert "which the formula calls α" in header.read_text(encoding="utf-8")
    arguments = ", ".join(["x"] * 4 + ["1"] * 9 + ["x"] + ["1"] * 13)
    body = f'double x[] = {{1, 2}}, y; int s = {function}(2, {arguments}, &y, NULL); printf("%d %g", s, y);'
    assert link_and_run(tmp_path, compiler, [header], body) == ["0", str((3**2 + 10**2) * 22)]


@pytest.mark.parametrize("compiler", ["gcc", "g++"])
def test_awkward_file_names_link_into_one_program(compiler, tmp_path):
    stems = [
        "exp",
        "my kernel",
        "2d-conv",
        "double",
        "main",
        "x",
        "f",
        "data",
        "λ",
        "50% *",
        "tolower",
        "getline",
        "random",
    ]
    kernels = [compile_kernel(tmp_path, stem, f"y = {n}*x + exp(0*x)") for n, stem in enumerate(stems)]
    calls = [f'{function}(2, &result, NULL); printf("%g ", result);' for _, function in kernels]
    printed = link_and_run(tmp_path, compiler, [header for header, _ in kernels], "\n".join(["double result;", *calls]))
    assert printed == [str(2 * n + 1) for n in range(len(stems))]


def test_extents_and_statuses(tmp_path):
    header, _ = compile_kernel(tmp_path, "conv", "input X[N], W[K]\nrequire N >= K\nY[i] = sum_k X[i+k]*W[k]")
    body = """
        double x[] = {1, 2, 3}, y[] = {7, 7};
        printf("%d ", (int)conv_Y_extent0(3, 2));
        printf("%d %d ", conv(2, 3, x, x, y, NULL) == CONV_BAD_SIZES, conv(3, -1, x, x, y, NULL) == CONV_BAD_SIZES);
        printf("%g ", y[0]);
        printf("%d ", conv(3, 2, x, x, y, NULL) == CONV_OK);
        printf("%g %g", y[0], y[1]);
    """
    assert link_and_run(tmp_path, "g++", [header], body) == ["2", "1", "1", "7", "1", "5", "8"]
