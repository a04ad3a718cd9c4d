import pickle
from pathlib import Path

import numpy as np
import pytest

RUN = ("run", "conv.tdsl", "--backend", "numpy")


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_value_and_gradient_in_c(tensorad):
    assert tensorad("run", "conv.tdsl", "X=x.npy", "--grad", "W=w.npy") == (
        "Y = [21., 42., 84.]\ndX = [ 1., 11., 11., 10.]\ndW = [ 7., 14.]\n"
    )


def test_a_printed_result_can_be_given_back(tensorad):
    assert tensorad(*RUN, "X=[21., 42., 84.]", "W=[.5]") == "Y = [10.5, 21. , 42. ]\n"


def test_a_seed_and_a_choice_of_inputs(tensorad):
    table = tensorad(*RUN, "X=x.npy", "W=w.npy", "dY=[1,0,-1]", "--wrt", "W", "-o", "out/all.npz")
    assert table.splitlines()[:4] == [
        "result  shape  dtype",
        "------  -----  -------",
        "Y       3      float64",
        "dW      2      float64",
    ]
    with np.load("out/all.npz") as saved:
        np.testing.assert_equal(dict(saved), {"Y": [21, 42, 84], "dW": [-3, -6]})


@pytest.mark.parametrize(
    "words", [["both.npz"], ["X=both.npz", "W=one.npz"], ["X=x.csv", "W=[1, 10]"], ["wrong.npz", "X=x.npy", "W=w.txt"]]
)
def test_ways_to_give_arrays(tensorad, words):
    np.savez_compressed("both.npz", X=np.load("x.npy"), W=np.load("w.npy"), other=[0])
    np.savez("one.npz", np.load("w.npy"))
    np.savez("wrong.npz", X=[0.0])
    Path("x.csv").write_text("\ufeff1,2,4,8\r\n")
    Path("w.txt").write_text("1\n10\n")
    assert tensorad(*RUN, *words) == "Y = [21., 42., 84.]\n"


def test_float32_arrays_stay_float32_beside_scalars(tensorad):
    Path("f.tdsl").write_text("input x[N], a\nsize T\nfile[t < T] = a * sum_i x[i]^t")
    np.save("s.npy", np.float32([1, 2]))
    tensorad("run", "f.tdsl", "x=s.npy", "a=0.5", "--size", "T=3", "--backend=numpy", "--grad", "-o", "f.npz")
    with np.load("f.npz") as saved:
        np.testing.assert_array_equal(saved["file"], np.float32([1, 1.5, 2.5]), strict=True)


@pytest.mark.parametrize("name", ["objects.npy", "objects.npz", "pickle.npy", "pickle.npz"])
def test_nothing_is_unpickled(refused, name):
    np.save("objects.npy", np.array([Trap()]))
    np.savez("objects.npz", X=np.array([Trap()]))
    for suffix in ("npy", "npz"):
        Path(f"pickle.{suffix}").write_bytes(pickle.dumps(Trap()))
    assert f"cannot read {name}" in refused(*RUN, f"X={name}", "W=w.npy")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["X=x.npy"], "no value for W"),
        (["x.npy", "w.npy"], "as in X=x.npy"),
        (["X=x.npy", "X=w.npy"], "given twice"),
        (["X=x.npy", "W=w.npy", "N=4"], "--size N=4"),
        (["X=x.npy", "W=gone.npy"], "cannot read gone.npy: No such file"),
        (["X=x.npy", "W=cut.npy"], "not a whole array"),
        (["X=x.npy", "W=[1,"], "not a list of numbers"),
        (["X=x.npy", "W=[[1]]"], "W must have 1 axis"),
        (["X=x.npy", 'W=["a"]'], "array of numbers"),
        (["X=x.npy", "W=w.npy", "--size", "N=5"], "axis 0 of X has extent 4"),
        (["X=x.npy", "W=w.npy", "-o", "y.txt"], "ends in .npz or .npy"),
        (["X=x.npy", "W=w.npy", "--grad", "-o", "y.npy"], "holds one array"),
        (["X=x.npy", "W=w.npy", "-o", "./x.npy"], "is an input"),
        (["X=x.npy", "W=w.npy", "-o", "link.npy"], "is an input"),
    ],
)
def test_bad_input(refused, words, message):
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    Path("link.npy").symlink_to("w.npy")
    assert message in refused(*RUN, *words)


def table(name, content, declaration="A[M,N]"):
    """The command that copies a table to out.npy."""
    Path("copy.tdsl").write_text(f"input {declaration}\noutput A")
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return "run", "copy.tdsl", f"A={name}", "--backend=numpy", "-o", "out.npy"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", '"1.5","-2"\r\n"3","4"'),
        ("a.csv", "1.5, −2,\n  \n3, 4,\n,,\n,,\n"),
        ("a.tsv", "1.5\t-2\t\n3\t4\t\n"),
        ("a.txt", "# u v\n#more\n 1.5   -2 # first\n\n 3\t\t4\n"),
    ],
)
def test_tables_as_they_are_saved(tensorad, name, content):
    tensorad(*table(name, content))
    assert np.load("out.npy").tolist() == [[1.5, -2], [3, 4]]


@pytest.mark.parametrize(
    ("kind", "content", "expected"),
    [("int", "3.000000000000000000e+00,-1,9007199254740993", [3, -1, 2**53 + 1]), ("bool", "TRUE,False,1", [1, 0, 1])],
)
def test_tables_of_integers_and_booleans(tensorad, kind, content, expected):
    tensorad(*table("a.csv", content, f"A[N]: {kind}"))
    assert np.load("out.npy").tolist() == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "1,2\n#N/A,4\n5,6", "line 2: could not convert string '#N/A'"),
        ("a.txt", "1 #DIV/0!\n3 #VALUE!", "line 1: could not convert string '#DIV/0!'"),
        ("a.tsv", "1\t\t3\n4\t5\t", "line 1: could not convert string ''"),
        ("a.csv", "1\n,\n2", "line 2"),
        ("a.csv", "# u, v\n\n1,2\n3\n4,5", "line 4: the number of columns changed from 2 to 1;"),
        ("a.csv", "1;2\n3;4", "separated by commas"),
        ("a.csv", "1,2\n3,4.5", "line 2: could not convert string '4.5'"),
        ("a.csv", "\n", "no numbers"),
        ("a.txt", "1\t2".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_table_is_never_read_in_part(refused, name, content, message):
    assert message in refused(*table(name, content, "A[M,N]: int"))


def test_names_are_typed_as_in_the_formula(tensorad):
    Path("f.tdsl").write_text("input ϵ, ϕ, x₁\nsize ℓ\ny = ℓ*ϵ*ϕ + x₁", encoding="utf-8")
    np.savez("data.npz", **{"ϕ": 2.0})
    printed = tensorad("run", "f.tdsl", "ϵ=−3", "data.npz", "x₁=1", "--size", "ℓ=5", "--wrt", "ϵ", "--backend=numpy")
    assert printed == "y = -29.\ndε = 10.\n"
