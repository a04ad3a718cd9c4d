import shutil
import subprocess

import pytest

from tensorad.autodiff import vjp
from tensorad.emit.latex import emit_latex
from tensorad.frontend.text import parse
from tensorad.ir.functions import FUNCTIONS, OPERATORS


def rows(program):
    lines = emit_latex(program).splitlines()
    assert (lines[0], lines[-1]) == (r"\begin{aligned}", r"\end{aligned}")
    return [line.removesuffix(r" \\") for line in lines[1:-1]]


def test_the_adjoint_of_a_product():
    assert rows(vjp(parse("F[i,j] = sum_k X[i,k]*Y[k,j]"))) == [
        r"\mathrm{d}X_{i,k} &= \sum_{j} \mathrm{d}F_{i,j}\,Y_{k,j}",
        r"\mathrm{d}Y_{k,j} &= \sum_{i} \mathrm{d}F_{i,j}\,X_{i,k}",
    ]


@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("ŷ = x\u0304 + θ\u0307", r"\hat{y} &= \bar{x} + \dot{{\theta}}"),
        ("y = alpha*β + Gamma", r"y &= \alpha\,{\beta} + \Gamma"),
        ("max_val[i] = x1[i] + w_2", r"\mathrm{max\_val}_{i} &= x^{(1)}_{i} + w_{2}"),
        ("y = (a + b)/c*d", r"y &= \frac{a + b}{c}\,d"),
        ("y = (a/b)^2 - 1e-7*sqrt(c)", r"y &= {\left(\frac{a}{b}\right)}^{2} - 10^{-7}\,\sqrt{c}"),
        ("y = (sum_i x[i])*b", r"y &= \left(\sum_{i} x_{i}\right)\,b"),
        ("y[i] = max_{j <= i} A[i,j]*x[j]", r"y_{i} &= \max_{j \le i} A_{i,j}\,x_{j}"),
        ("input x[N]\ny[i < 2*N] = x[i//2]", r"y_{i} &= x_{\left\lfloor \frac{i}{2} \right\rfloor} \qquad (i < 2\,N)"),
        (
            "y = a if a > 0 else b",
            r"y &= \begin{cases} {}a & \text{if } a > 0 \\ {}b & \text{otherwise} \end{cases}",
        ),
    ],
)
def test_rows(text, row):
    assert rows(parse(text)) == [row]


def test_a_long_sum_takes_several_rows():
    lines = rows(parse("y = " + " + ".join(f"sin({n}*x)" for n in range(2, 42))))
    assert len(lines) > 2
    assert all(line.startswith(r"&\quad + ") for line in lines[1:])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_typesets_every_construct(tmp_path):
    calls = (f"{f.name}({', '.join(['2', 'x'][-f.arity :])})" for f in FUNCTIONS.values() if f.name not in OPERATORS)
    texts = [
        "y = " + " + ".join(f"{call}^2" for call in calls),
        "input größe_1[N], 温度[N], _[N], Ω_0, ς, dα2[N]\nx_1[i] = größe_1[i]^Ω_0^2*温度[(i+1)%N]/_[i] + ς*dα2[i]^2",
        "input x[N], m[N]: bool\nk = argmax_{i | m[i] and not x[i] < 0} x[i]\ny = x[k] + mean_{i < N} pad(x[i-1], inf)",
        "def h_1(r) = r^2\ndef diff(h_1(r), r) = r\nE = prod_i h_1(x[i])\nF[i] = diff(E, x[i])*(1 + 2j)*1e300",
    ]
    formulas = [emit_latex(program) for text in texts for program in (parse(text), vjp(parse(text)))]
    body = "".join(f"\\[{formula}\\]\n" for formula in formulas)
    assert body.isascii()
    (tmp_path / "all.tex").write_text(
        f"\\documentclass{{article}}\\usepackage{{amsmath}}\\begin{{document}}\n{body}\\end{{document}}\n"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
