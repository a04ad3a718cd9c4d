"""The thread pool, and how compiled code behaves in its host process."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import processes
from support.hosted import PRELUDE, doubling

from tensorad.runtime import host, native

SETUP = """
    import os, sys, numpy as np
    from support.hosted import doubling
    x = np.arange(100_000.0)
    def threads_used(call, wanted):
        seen = set()
        for _ in range(100_000):
            y, who = call([x])
            assert (y == 2 * x).all()
            seen.update(who.tolist())
            if len(seen) >= wanted:
                return len(seen)
"""


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_every_chunk_runs_once_on_a_worker_of_its_own(threads):
    script = f"""{SETUP}
    for chunks in (2, 3, 7, 8, 100, 2, 1001):
        assert doubling(1000, chunks, rounds=300)([x]) is not None
    print(threads_used(doubling(x.size, 64), {threads}))
    """
    assert processes.run(script, OMP_NUM_THREADS=threads) == str(threads)


def test_calls_from_many_threads():
    def work(seed):
        x = np.random.default_rng(seed).normal(size=20_000)
        call = doubling(x.size, 8, rounds=3)
        results = [call([x])[0] for _ in range(50)]
        return all(np.array_equal(y, 2 * x) for y in results)

    with ThreadPoolExecutor(8) as executor:
        assert all(executor.map(work, range(8)))


def test_a_fork_during_threaded_work_gets_threads_of_its_own():
    script = f"""{SETUP}
    import threading, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    call = doubling(x.size, 16)
    threads_used(call, 2)
    busy = doubling(x.size, 16, rounds=50)
    threading.Thread(target=lambda: [busy([x]) for _ in iter(int, 1)], daemon=True).start()
    for _ in range(5):
        if (child := os.fork()) == 0:
            os._exit(threads_used(call, 2))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert processes.run(script, OMP_NUM_THREADS=2).split() == ["2"] * 5  # and it exits cleanly in mid-call


def test_a_fork_while_another_thread_first_compiles_can_compile():
    script = """
    import os, signal, sys, threading, time, warnings
    import tensorad as ta
    warnings.simplefilter("ignore", DeprecationWarning)
    importing = threading.Event()
    class Slow:
        def find_spec(self, name, *_):
            if name == "tensorad.frontend.builder" and not importing.is_set():
                importing.set()
                time.sleep(0.3)
    sys.meta_path.insert(0, Slow())
    def triple(name):
        return ta.compile(f"y{os.getpid()} = 3*{name}", backend="numpy")(2.0)
    threading.Thread(target=triple, args=("a",)).start()
    importing.wait()
    if (child := os.fork()) == 0:
        signal.alarm(30)
        os._exit(int(triple("b")))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert processes.run(script).split() == ["6"]


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="counts mappings in /proc")
def test_dropped_kernels_are_unloaded_and_leave_the_pool_working():
    script = f"""{SETUP}
    import gc
    import tensorad as ta
    def held():
        gc.collect()
        return open("/proc/self/maps").read().count("loaded.so"), len(os.listdir("/proc/self/fd"))
    threads_used(doubling(x.size, 16), 2)
    before = held()
    for factor in range(2, 6):
        kernel = ta.compile(f"y[i] = {{factor}}*x[i]", backend="c")
        assert kernel(x)[1] == kernel(x)[1] == factor and held() > before
    del kernel
    print(held() == before, threads_used(doubling(x.size, 16), 2))
    """
    assert processes.run(script, OMP_NUM_THREADS=2) == "True 2"


@pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="counts threads in /proc")
def test_threads_start_when_needed_and_sleep_when_idle():
    script = f"""{SETUP}
    import time
    tasks = lambda: set(os.listdir("/proc/self/task"))
    before = tasks()
    doubling(x.size, 1)([x])
    print(len(tasks() - before))
    doubling(x.size, 8)([x])
    print(len(tasks() - before))
    while any(open(f"/proc/self/task/{{task}}/stat").read().split()[2] != "S" for task in tasks() - before):
        time.sleep(0.01)
    """
    assert processes.run(script, OMP_NUM_THREADS=3).split() == ["0", "2"]


def test_the_environment_and_floating_point_mode_stay_as_they_were(tmp_path):
    script = f"""{SETUP}
    import signal
    cores = lambda: hasattr(os, "sched_getaffinity") and os.sched_getaffinity(0)
    state = lambda: (dict(os.environ), os.getcwd(), np.geterr(), signal.pthread_sigmask(signal.SIG_BLOCK, []), cores())
    before, tiny = state(), sys.float_info.min
    threads_used(doubling(x.size, 16), 2)
    print(state() == before, tiny / 4 * 4 == tiny)
    """
    output = processes.run(script, OMP_NUM_THREADS=2, CC="cc -ffast-math", TENSORAD_CACHE_DIR=tmp_path)
    assert output == "True True"


def test_workers_round_as_the_caller_does():
    source = (
        PRELUDE
        + """
    #include <fenv.h>
    static void chunk(const void *context, int64_t c, int worker) {
        volatile double sum = 1, tiny = 1e-30;
        for (int i = 0; i < 2000; i++) sum += tiny;
        ((double *)context)[c] = sum;
    }
    static size_t ta_bytes(const int64_t *sizes, int workers) { return 0; }
    static int ta_run(const int64_t *sizes, void *const *data, void *work, const ta_threads *threads) {
        threads->run(1000, chunk, data[0]);
        fesetround(FE_UPWARD);
        threads->run(1000, chunk, data[0]);
        return fesetround(FE_TONEAREST);
    }
    """
    )
    call = native.Call(native.load(lambda: source), [], [native.memory.Request((1000,), np.dtype(float), "sums")])
    for _ in range(5):
        (sums,) = call([])
        assert sums.min() == sums.max() > 1


@pytest.mark.parametrize(("variable", "count"), [("3", 3), ("5,2", 5), ("100000", host.MAX_THREADS)])
def test_omp_num_threads_is_honoured(variable, count, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert host.thread_count() == count


@pytest.mark.parametrize("variable", ["", "0", "-2", "many"])
def test_otherwise_cpu_affinity_decides(variable, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5}, raising=False)
    assert host.thread_count() == 1
