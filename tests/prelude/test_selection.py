"""An emitted file carries the definitions that it uses, and no others."""

from support.prelude_targets import TARGETS

from tensorad.emit.prelude import prelude


def test_code_without_vectors_gets_only_the_real_type():
    text = prelude("static int ta_run(void) { return 0; }")
    assert "typedef double ta_real;" in text
    assert "#include <stdint.h>" in text
    assert "ta_vec" not in text


def test_dependencies_come_first_and_nothing_else_comes():
    text = prelude("y = ta_vsoftplus(x);")
    assert text.index("ta_exp_poly[]") < text.index("ta_vec ta_vexp(") < text.index("ta_vec ta_vsoftplus(")
    assert not any(name in text for name in ("ta_vlog(", "ta_vtanh", "ta_transpose", "ta_sin_poly"))


def test_a_selection_compiles_alone_even_if_it_goes_unused(tmp_path):
    code = "/* ta_vlgamma ta_transpose ta_mod */ int main(void) { return 0; }"
    TARGETS["clang"].build(code, "float32", tmp_path)
