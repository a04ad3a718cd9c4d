"""Running numbered cases through every comparison, and shrinking those that fail."""

import signal
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from fuzz.batches import SANITIZED, Build, CrashError, kernel_source, run_batch
from fuzz.cases import explore, numbered
from fuzz.checks import DisagreementError, Trial

from tensorad.errors import CompileError
from tensorad.ir.expr import Const
from tensorad.pipeline import parse
from tensorad.schedule.transpose import transposed_source
from tensorad.schedule.tree import Nest, Steps, Tiles, tasks_in, walk

PATIENCE = 20  # seconds of this process's own time, after which a case counts as hanging
STATED_LIMIT = "only data bounds"  # of the terms of a maximum or a product, which its derivative has to store
NAMED_FEATURES = {"_again": "recomputation", "_running": "running totals", "_past": "blocked histories"}
NAMED_FEATURES["_running_key"] = "running totals with keys"
BATCH = 16  # consecutive numbers that share a build


def build_for(number, sanitized):
    batch = number // BATCH
    flags = "-O2" if batch % 11 == 10 else f"-O0 {SANITIZED * sanitized}"
    return Build(("float64", "float32")[batch % 2], (64, 16, 32, 64, 16)[batch % 5], flags)


def features(schedule):
    context = schedule.context
    for node in walk(schedule.body):
        if isinstance(node, Tiles):
            yield "threaded tiles" if node.chunks else "cache tiles"
            yield from ["private copies"] * bool(node.private) + ["uneven tiles"] * node.uneven
            yield from ("halos" for halo in node.aligned.values() if halo.before or halo.after)
            yield from ("recurrences in tiles" for inner in node.body if isinstance(inner, Steps))
        elif isinstance(node, Steps):
            yield "recurrences"
            written = (task.write for task in tasks_in(node) if not task.statement.indices)
            yield from ["scalar states"] * any(isinstance(arg, Const) for write in written for arg in write.args)
            yield from ["checkpoints"] * bool(node.windows)
            yield from ("tiles in recurrences" for inner in node.body if isinstance(inner, Tiles))
        elif isinstance(node, Nest):
            plan = context.plan(*node.tasks)
            yield from ["vectors"] * (plan.vector is not None) + ["panels"] * (plan.panel is not None)
            yield from ("register tiles" for i, count in plan.unroll.items() if count > 1 and i is not plan.vector)
            yield from ["fused nests"] * (len(node.tasks) > 1)
            yield from ["guards within nests"] * any(map(node.guards, node.tasks))
            yield from ["transposes"] * (transposed_source(node.tasks[0], context) is not None)
    for name, buffer in schedule.buffers.items():
        yield from ["windows"] * bool(buffer.windows) + ["tile-sized buffers"] * bool(buffer.spans)
        yield from (feature for mark, feature in NAMED_FEATURES.items() if mark in name)


@dataclass
class Failure:
    case: object
    error: BaseException

    @property
    def kind(self):
        """What a shrunk case must keep."""
        if isinstance(self.error, DisagreementError):
            return str(self.error).split(",")[0]
        frames = traceback.extract_tb(self.error.__traceback__)
        return f"{type(self.error).__name__} in {frames[-1].name}"

    def __str__(self):
        if isinstance(self.error, DisagreementError | CrashError):
            return f"{self.case}\n{self.error}"
        return f"{self.case}\n{''.join(traceback.format_exception(self.error, limit=-5))}"


@dataclass
class Campaign:
    sanitized: bool = False
    counts: Counter = field(default_factory=Counter)
    reached: Counter = field(default_factory=Counter)
    failures: dict[int, Failure] = field(default_factory=dict)

    def run(self, numbers, compiled):
        """If `compiled`, the numbers must be of one batch."""
        self.check({number: numbered(number) for number in numbers}, compiled and build_for(numbers[0], self.sanitized))

    def check(self, cases, build):
        trials, sources, calls = {}, {}, []
        for number, case in cases.items():
            with self._recording(number, case):
                try:
                    program = parse(case.formula.text)
                except CompileError:
                    self.counts["formulas refused"] += 1
                    continue
                trial = trials[number] = Trial(case, program)
                trial.check_in_python()
                if build and (found := trial.scheduled(build.dtype))[1]:
                    sources[number] = kernel_source(found[0], number, build.dtype)
                    calls += [(number, trial.program, *call) for call in found[1]]
                    self.reached.update(set(features(found[0])))
        results = run_batch(build, sources, calls) if sources else []
        for (number, _, sizes, arguments), got in zip(calls, results, strict=True):
            if number not in self.failures:
                with self._recording(number, cases[number]):
                    if isinstance(got, CrashError):
                        raise CrashError(f"{build}, {sizes}: {got}")
                    trials[number].compare_c(got, arguments, sizes, build.dtype)
        for trial in trials.values():
            self.counts["programs"] += bool(trial.counts)
            self.counts.update(trial.counts)
        self.counts["programs through C"] += len(sources)
        self.counts["programs through C with sanitizers"] += len(sources) * bool(build and SANITIZED in build.flags)

    @contextmanager
    def _recording(self, number, case):
        def give_up(*_):
            raise TimeoutError(f"still running after {PATIENCE} s")

        previous = signal.signal(signal.SIGVTALRM, give_up)
        signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
        try:
            yield
        except Exception as error:
            if isinstance(error, CompileError) and STATED_LIMIT in error.message:
                self.counts["derivatives refused"] += 1
            else:
                self.failures[number] = Failure(case, error)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, previous)


def shrunk(number, failure, build, attempts):
    """The simplest failure of the same kind that Hypothesis finds within so many attempts."""
    known = {str(failure.case): failure}
    best = failure

    def visit(case):
        nonlocal best
        if str(case) not in known and len(known) <= attempts:
            campaign = Campaign()
            campaign.check({number: case}, build)
            known[str(case)] = campaign.failures.get(number)
        if (found := known.get(str(case))) and found.kind == failure.kind:
            best = found
            raise DisagreementError

    with suppress(DisagreementError):
        explore(number, visit, shrink=True)
    return best
