import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from tensorad.autodiff import grad, vjp
from tensorad.emit.dot import emit_dot
from tensorad.frontend.text import parse

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")


def node_labels(text):
    return re.findall(r'^    \w+ \[label="(.*?)"', text, re.MULTILINE)


def test_the_graph_of_a_product():
    assert emit_dot(parse("F[i,j] = sum_k X[i,k]*Y[k,j]")).splitlines()[4:-1] == [
        '    t0 [label="X[X_0,X_1]", shape="box", style="filled", fillcolor="#dbe9f6"];',
        '    t1 [label="Y[X_1,Y_1]", shape="box", style="filled", fillcolor="#dbe9f6"];',
        '    t2 [label="F[X_0,Y_1]", shape="box", style="filled,bold", fillcolor="#fde9c9"];',
        '    e0 [label="a*b"];',
        '    t0 -> e0 [label="a = X[i,k]"];',
        '    t1 -> e0 [label="b = Y[k,j]"];',
        '    e0 -> t2 [label="F[i,j] = sum_k a"];',
    ]


def test_what_orders_share_is_drawn_once():
    program = parse("y = exp(sin(x))")
    for _ in range(4):
        program = grad(program, value=True, aux=True)
        program = replace(program, outputs=program.outputs[::-1])
    labels = node_labels(emit_dot(program))
    assert [labels.count(name) for name in ("exp(a)", "sin(a)", "cos(a)")] == [1, 1, 1]


def test_data_that_picks_elements_has_a_dashed_edge():
    assert 't1 -> t2 [style="dashed"]' in emit_dot(parse("input T[N], id[M]: int\nY[n] = T[id[n]]"))


@needs_graphviz
@pytest.mark.parametrize(
    "text",
    [
        "input X[N], label[N]: int\nsize C\nH[c < C] = logsumexp_{n | label[n] == c} X[n]",
        "input α[N]\nnode[t] = α[t] + (0 if t == 0 else tanh(node[t-1]))\nedge = sum_t node[t] + 1",
        "def f(r) = r^2\ndef diff(f(r), r) = 3*r\nE = sum_i f(x[i])\nF[i] = diff(E, x[i])",
    ],
)
def test_graphviz_draws_it_whatever_its_name(text):
    for program in (parse(text), vjp(parse(text))):
        source = emit_dot(replace(program, name='x" { evil } \\\n"\\'))
        drawn = subprocess.run(["dot", "-Tplain"], input=source, capture_output=True, encoding="utf-8", check=True)
        assert drawn.stderr == ""
        assert drawn.stdout.count("\nnode ") == len(node_labels(source))
