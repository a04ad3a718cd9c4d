"""Stages, and the cache of programs."""

import pickle

import pytest
from support import processes

import tensorad as ta
from tensorad import pipeline
from tensorad.errors import ArgumentError
from tensorad.execution.recipe import Recipe, fingerprint

CUSTOM = "def f(r) = r*r\ndef diff(f(r), r) = {}\ns = sum_i f(x[i])"


def stages_of(compile_something):
    seen = {}
    with pipeline.observed(lambda stage, result, seconds: seen.setdefault(stage, str(result))):
        compile_something()
    return seen


def test_every_stage_can_be_seen():
    seen = stages_of(lambda: pipeline.source(pipeline.parse("s = mean_i x[i]"), "c"))
    expected = ["parse", "expand", "split complex", "inline", "hoist", "schedule", "emit C"]
    assert [stage for stage in seen if stage in expected] == expected
    assert "mean" in seen["parse"] and " mean\n" not in seen["expand"]


def test_tracing_and_differentiating_are_stages(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORAD_CACHE_DIR", str(tmp_path))
    seen = stages_of(lambda: ta.grad(lambda angle: ta.sin(angle)).source("numpy", 1.0))
    assert list(seen) == ["trace", "grad", "expand", "optimise for NumPy", "emit NumPy"]
    assert "sin(angle)" in seen["trace"] and "cos(angle)" in seen["grad"]


def test_c_source_has_its_header_in_place():
    assert '#include "' not in pipeline.source(pipeline.parse("y = x"), "c")


def test_an_unknown_target_lists_the_known_ones():
    with pytest.raises(ArgumentError, match="tdsl, numpy, c, latex, dot"):
        pipeline.source(pipeline.parse("y = x"), "fortran")


def test_a_derived_program_is_built_once_for_each_label(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORAD_CACHE_DIR", str(tmp_path))
    built = []
    for text, label in [("y = x", "a"), ("y = x", "a"), ("y = x", "b"), ("y = 2*x", "a")]:
        recipe = Recipe.of(pipeline.parse(text)).derive(lambda program: built.append(program) or program, label)
        assert fingerprint(recipe.program) == fingerprint(pipeline.parse(text))
    assert len(built) == 3


def test_fingerprints_tell_programs_apart():
    texts = ["y = x*2", "y = x*2.0000000000000004", "y = x+2", "z = x*2", "s = sum_i x[i]", "s = max_i x[i]"]
    texts += ["input x[N]: int\ns = sum_i x[i]", "input x[N]\ns = sum_i x[i]"]
    texts += [CUSTOM.format(rule) for rule in ("2*r", "3*r", "f(r)")]
    assert len({fingerprint(pipeline.parse(text)) for text in texts}) == len(texts)


def test_a_fingerprint_is_the_same_after_pickling_and_in_another_process():
    text = CUSTOM.format("f(r) + 1") + "\ny[i] = s*x[i+1] if x[i] > 0 else 0"
    program = pipeline.parse(text)
    script = f"from tensorad.execution import recipe as r; print(r.fingerprint(r.Recipe.from_text({text!r}).program))"
    assert fingerprint(program) == fingerprint(pickle.loads(pickle.dumps(program))) == processes.run(script)


def test_a_program_with_a_long_user_function_goes_through_the_cache():
    body = " + ".join(f"sin({k}*r)" for k in range(1, 1500))
    text = f"def f(r) = {body}\ndef diff(f(r), r) = f(r)\ny[i] = f(x[i])"
    assert fingerprint(Recipe.from_text(text).program) == fingerprint(Recipe.from_text(text).program)
