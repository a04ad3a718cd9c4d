"""The disk cache gives the right answer whatever has happened to it."""

import os
import shutil
import signal
import stat
import time
from contextlib import suppress

import pytest
from support import processes

from tensorad.errors import BuildError
from tensorad.runtime import cache, host, toolchain

ANSWER = """
    from tensorad.runtime import toolchain
    print(toolchain.load("int answer(void) { return 42; }", "int answer(void);")[1].answer())
"""
VALUE = "int value(void) { return VALUE; }"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORAD_CACHE_DIR", str(tmp_path / "cache"))
    yield
    toolchain._find.cache_clear()


def value():
    return toolchain.load(VALUE, "int value(void);")[1].value()


def compiler(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o700)
    toolchain._find.cache_clear()
    return str(path)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start_stalled_build(tmp_path):
    """A process whose compiler hangs, with a file half written, while `stall` exists; and the id of that compiler."""
    stall, started = tmp_path / "stall", tmp_path / "started"
    stall.touch()
    script = f"""
        case "$*" in *-shared*) if [ -e '{stall}' ]; then
            echo half > "$TMPDIR/kernel.so"; echo $$ > '{started}.new'; mv '{started}.new' '{started}'; exec sleep 100
        fi;; esac
        exec cc "$@"
    """
    interruptible = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    process = processes.start(f"    {interruptible}{ANSWER}", CC=compiler(tmp_path / "slow-cc", script))
    wait_until(started.exists)
    stall.unlink()
    return process, int(started.read_text())


def test_eight_processes_share_an_empty_cache():
    assert [processes.finish(each) for each in [processes.start(ANSWER) for _ in range(8)]] == ["42"] * 8
    assert not list(cache.location().glob(f"{cache.SCRATCH_PREFIX}*"))


def test_a_warm_load_runs_no_compiler_and_parses_no_c():
    processes.run(ANSWER)
    script = f"""
    import subprocess, sys
    subprocess.Popen = None{ANSWER}
    print("pycparser" in sys.modules)
    """
    assert processes.run(script).split() == ["42", "False"]


def test_a_killed_build_blocks_nothing_and_is_swept_up(tmp_path):
    process, stalled = start_stalled_build(tmp_path)
    process.kill()
    os.kill(stalled, signal.SIGKILL)
    process.communicate()
    (abandoned,) = cache.location().glob(f"{cache.SCRATCH_PREFIX}*")
    os.utime(abandoned, (0, 0))
    assert processes.run(ANSWER, CC=tmp_path / "slow-cc") == "42"
    assert not abandoned.exists()


def test_ctrl_c_stops_the_compiler_and_leaves_nothing(tmp_path):
    process, stalled = start_stalled_build(tmp_path)
    try:
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
        with pytest.raises(ProcessLookupError):
            os.kill(stalled, 0)
    except BaseException:
        with suppress(ProcessLookupError):
            os.kill(stalled, signal.SIGKILL)
        raise
    assert not list(cache.location().glob(f"{cache.SCRATCH_PREFIX}*"))


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-1] + bytes([b[-1] ^ 1])], ids=range(3)
)
def test_damaged_entries_are_rebuilt_and_loaded_code_survives(damage, monkeypatch):
    monkeypatch.setenv("CC", "cc -DVALUE=7")
    loaded = toolchain.load(VALUE, "int value(void);")[1]
    entries = list(cache.location().iterdir())
    for entry in entries:
        entry.write_bytes(damage(entry.read_bytes()))
    assert entries and all(cache.read(entry.name) is None for entry in entries)
    toolchain._find.cache_clear()
    assert value() == loaded.value() == 7


def test_an_entry_under_another_key_is_a_miss():
    cache.write("a", b"content")
    (cache.location() / "a").rename(cache.location() / "b")
    assert cache.read("b") is None


def test_a_folder_that_cannot_be_made_is_an_empty_cache(tmp_path):
    (tmp_path / "file").touch()
    assert processes.run(ANSWER, TENSORAD_CACHE_DIR=tmp_path / "file" / "cache") == "42"


def test_a_folder_that_cannot_be_written_is_an_empty_cache(monkeypatch):
    monkeypatch.setenv("CC", "cc -DVALUE=3")
    monkeypatch.setattr(cache, "folder", lambda: cache.location() / "missing")  # root may write to any that exists
    assert value() == 3


def test_a_changed_flag_or_compiler_is_noticed(tmp_path, monkeypatch):
    for number in (1, 2):
        monkeypatch.setenv("CC", f"cc -DVALUE={number}")
        assert value() == number
    for number in (3, 44):
        monkeypatch.setenv("CC", compiler(tmp_path / "my cc", f'exec cc -DVALUE={number} "$@"'))
        assert value() == number


def test_a_changed_cpu_is_noticed(monkeypatch):
    before = toolchain.require().identity
    toolchain._find.cache_clear()
    assert toolchain.require().identity == before
    toolchain._find.cache_clear()
    monkeypatch.setattr(host, "cpu_description", lambda: "another CPU")
    assert toolchain.require().identity != before


def test_a_changed_tensorad_generates_again(monkeypatch):
    from support.hosted import DOUBLE

    from tensorad.runtime import native

    generated = []
    for version in ("1", "1", "2"):
        monkeypatch.setattr(cache, "code_version", lambda version=version: version)
        native.load(lambda version=version: generated.append(version) or DOUBLE, depends_on="the same program")
    assert generated == ["1", "2"]


def test_the_cache_is_private():
    previous = os.umask(0)
    try:
        cache.write("key", b"content")
    finally:
        os.umask(previous)
    paths = [cache.location().parent, cache.location(), cache.location() / "key"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o700, 0o600]


@pytest.mark.parametrize("exposed", ["", "key"])
def test_what_others_could_have_written_is_not_used(exposed):
    cache.write("key", b"content")
    assert cache.read("key") == b"content"
    (cache.location() / exposed).chmod(0o777)
    assert cache.read("key") is None


def test_the_least_recently_used_entries_go_first(monkeypatch):
    monkeypatch.setenv("TENSORAD_CACHE_MB", "1")
    for number in range(12):
        cache.write(cache.key(number), bytes(200_000))
        os.utime(cache.location() / cache.key(number), (number, number))
        assert cache.read(cache.key(0)) is not None
        assert sum(entry.stat().st_size for entry in cache.location().iterdir()) <= 1 << 20
    assert cache.read(cache.key(1)) is None and cache.read(cache.key(11)) is not None


@pytest.mark.parametrize("remove", [cache.clear, lambda: cache.write(cache.key("large"), bytes(2 << 20))])
def test_clearing_and_eviction_remove_entries_and_nothing_else(remove, monkeypatch):
    monkeypatch.setenv("TENSORAD_CACHE_MB", "1")
    cache.write(cache.key("small"), b"content")
    os.utime(cache.location() / cache.key("small"), (0, 0))
    others = [cache.location() / name for name in ("../notes.txt", "notes.txt", "scratch-work/notes.txt")]
    for other in others:
        other.parent.mkdir(exist_ok=True)
        other.write_text("mine")
        os.utime(other.parent, (0, 0))
    remove()
    assert cache.read(cache.key("small")) is None and cache.usage() == (0, 0)
    assert all(other.exists() for other in others)


@pytest.mark.parametrize("command", ["/no/such/compiler", "false", "true", "cc --no-such-flag", "cc 'unclosed"])
def test_a_compiler_that_does_not_work_is_no_compiler(command, monkeypatch):
    monkeypatch.setenv("CC", command)
    assert toolchain.find() is None
    with pytest.raises(BuildError, match="set CC"):
        value()


def test_a_failed_build_shows_the_compilers_message():
    with pytest.raises(BuildError, match="VALUE"):
        value()


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names x86 targets")
@pytest.mark.parametrize(
    ("target", "registers"), [("x86-64", (16, 16)), ("haswell", (32, 16)), ("skylake-avx512", (64, 32))]
)
def test_vector_registers_follow_the_target_in_cc(target, registers, monkeypatch):
    monkeypatch.setenv("CC", f"cc -march={target}")
    found = toolchain.require()
    assert (found.vector_bytes, found.registers) == registers


def test_flags_keep_nan():
    source = "#include <math.h>\ndouble f(double x) { return sin(atan(x)); }"
    result = toolchain.load(source, "double f(double);")[1].f(float("nan"))
    assert result != result


@pytest.mark.parametrize(
    "command",
    [
        "{wrapper}",
        "cc -fvisibility=hidden",
        "gcc -fsingle-precision-constant -mpc32",
        "clang -ffp-model=fast",
        "clang -fno-honor-nans",
    ],
)
def test_flags_in_cc_change_neither_results_nor_the_floating_point_mode(command, tmp_path):
    command = command.format(wrapper=compiler(tmp_path / "fast-cc", 'exec cc -ffast-math "$@"'))
    if not shutil.which(command.split()[0]):
        pytest.skip("needs that compiler")
    script = """
        import sys, numpy as np
        from tensorad.runtime import toolchain
        mode = lambda: (sys.float_info.min / 4 > 0, np.longdouble(1) + 2.0**-60 > 1)
        before = mode()
        f = toolchain.load("double f(double x) { return x - x + 0.1; }", "double f(double);")[1].f
        print(f(np.nan), f(1), mode() == before)
    """
    assert processes.run(script, CC=command) == "nan 0.1 True"
