"""Files as people save and type them, and the limits on what is read."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.formulas import refusal
from support.stages import calls_made

from tensorad.errors import CompileError
from tensorad.frontend import resolve
from tensorad.frontend.source import MAX_SOURCE, read_source
from tensorad.frontend.text import parse

PLAIN = "input x[N], α, μ\ny[i] = -α*x[i]^2 - μ^-1 if x[i] <= 0 and i != 1\n    else sum_{j >= i} x[j]/pi\n"

SPELLINGS = {
    "byte-order mark": "\ufeff" + PLAIN,
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace("    ", "\t").replace(" ", "\t"),
    "no final newline": PLAIN.rstrip(),
    "indented as a whole": "  " + PLAIN.replace("\n", " \n\n  "),
    "no-break spaces": PLAIN.replace(" ", "\u00a0"),
    "invisible characters": PLAIN.replace("*", "\u200b*\u2060"),
    "minus signs": PLAIN.replace("-", "−", 1).replace("-", "–"),
    "products": PLAIN.replace("*", "·").replace("/", "÷"),
    "comparisons": PLAIN.replace("<=", "≤").replace(">=", "≥").replace("!=", "≠"),
    "superscripts": PLAIN.replace("^2", "²").replace("^-1", "⁻¹"),
    "symbols": PLAIN.replace("sum_", "∑_").replace("pi", "π"),
    "micro sign and italics": PLAIN.replace("μ^", "µ^").replace("α*x", "𝛼*𝑥"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_give_the_same_kernel(spelling, tmp_path):
    path = tmp_path / "my kernel.tdsl"
    path.write_bytes(SPELLINGS[spelling].encode())
    assert str(parse(read_source(path), str(path))) == str(parse(PLAIN, "my kernel.tdsl"))


def test_the_increment_sign_is_a_delta():
    assert parse("y = \u2206t*x + \u0394t").inputs == ("Δt", "x")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_another_encoding_is_named_as_the_cause(encoding, tmp_path):
    path = tmp_path / "kernel.tdsl"
    path.write_bytes("y = x\n# café\n".encode(encoding))
    with pytest.raises(CompileError, match="not UTF-8") as caught:
        read_source(path)
    assert (caught.value.line, caught.value.column) == ((2, 6) if encoding == "cp1252" else (None, None))


def long_sum(count):
    return "y[i] = 1 if " + " + ".join(f"sin(x[i+{n}])" for n in range(count)) + " == 0 else 2"


def long_chain(count):
    return "\n".join(f"t{n + 1}[i] = sin(t{n}[i])*t0[i]" for n in range(count))


def long_chain_of_functions(count):
    steps = (f"def f{n + 1}(x) = f{n}(x)*f{n}(x) if x > 0 else f{n}(x)" for n in range(count))
    return "\n".join(["def f0(x) = sin(x)", *steps, f"y[i] = f{count}(x[i])"])


@pytest.mark.parametrize("make", [long_sum, long_chain, long_chain_of_functions])
def test_long_programs_take_linear_work_and_no_recursion(make):
    parse(make(1500))
    assert calls_made(parse, make(120)) < 4.3 * calls_made(parse, make(30))


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        ("y = x" + " " * MAX_SOURCE, "more than 1,000,000 characters"),
        ("y = " + "(" * 100_000 + "x" + ")" * 100_000, "more than 400 deep"),
        ("y = " + "-" * 5000 + "x", "more than 400 deep"),
        ("y = " + "".join(f"sum_{{k{n} < 2}} " for n in range(40)) + "x", "more than 32 indices"),
        ("size s\n" + "\n".join(f"t{n + 1}[i] = t{n}[s*i+1]" for n in range(200)), "more than 100 deep"),
    ],
    ids=["size", "brackets", "signs", "indices", "extents"],
)
def test_limits(source, limit):
    assert limit in refusal(source).message


def test_functions_cannot_expand_without_limit(monkeypatch):
    monkeypatch.setattr(resolve, "MAX_INLINED", 5000)
    steps = (f"def f{n + 1}(x) = f{n}(x + 1)*f{n}(2*x)" for n in range(60))
    assert "expand to more than" in refusal("\n".join(["def f0(x) = x", *steps, "y = f60(a)"])).message


def compiles_or_is_refused(source):
    try:
        parse(source)
    except CompileError as error:
        assert str(error)


VOCABULARY = """x y A n i j k N 0 1 2 0.5 1j 1e999 9223372036854775807 pi ( ) [ ] { } , | : = + - * / // % ^ < <= == !=
    if else and or not sum_k max_k argmin_k mean_ sum_ pad diff min floor int f input size output def require ² " #"""
WORDS = VOCABULARY.split()


def expressions(leaves):
    def grow(parts):
        forms = st.sampled_from(
            [f"({{0}} {op} {{1}})" for op in ("+", "-", "*", "/", "//", "%", "^", "<", "==", "and", "or")]
            + [f"({word}_{{{{k < {{0}} | {{1}}}}}} {{2}})" for word in ("sum", "max", "argmin", "prod")]
            + ["({0} if {1} else {2})", "(sum_k {0})", "(mean_{{{0} <= j < {1}}} {2})", "min({0}, {1})", "floor({0})",
               "x[{0}]", "y[{0}]", "n[{0}]", "A[{0},{1}]", "pad(y[{0}], {1})", "f({0})", "diff(y[{0}], x[{1}])", "-{0}"]
        )  # fmt: skip
        return st.builds(str.format, forms, parts, parts, parts)

    return st.recursive(st.sampled_from(leaves), grow, max_leaves=12)


HEADS = ["", "input x[N], A[N,M], n[M]: int\n", "input x[N]: complex, A[2,N//2], n[N]: bool\nsize M\n"]
FUNCTIONS = ["def f(t) = t*N\n", "def f(t) = t*t\ndef diff(f(t), t) = f(t)\n"]
LEAVES = ["i", "i", "i", "j", "k", "N", "M", "0", "1", "2", "0.5", "1j", "inf", "true", "x[i]", "9223372036854775807"]
FORMULAS = st.builds(
    "{}{}{} = sum_{{j < 2, k < N}} {}".format,
    st.sampled_from(HEADS), st.sampled_from(FUNCTIONS), st.sampled_from(["y[i]", "y[i < N]"]), expressions(LEAVES),
)  # fmt: skip


@settings(max_examples=250, derandomize=True, deadline=None, database=None)
@given(st.text() | st.lists(st.sampled_from([*WORDS, "\n", "\n "]), max_size=14).map(" ".join) | FORMULAS)
def test_any_text_gives_a_kernel_or_a_compile_error(source):
    compiles_or_is_refused(source)
    compiles_or_is_refused(f"y[i] = {source}")
