"""The `tensorad` command.

Each subcommand is a module with `configure(parser)` and `run(options)`. Its docstring is its help: a summary, then
details and examples. Only the chosen one is imported. They share `options`, `arrays` and `samples` for their input,
and `console`, `files` and `picture` for their output.
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from tensorad.errors import CompileError, TensorADError
from tensorad.version import __version__

COMMANDS = {
    "compile": "write a kernel and its derivatives as C or NumPy",
    "diff": "print the adjoint program",
    "run": "evaluate a kernel on arrays in files",
    "check": "show a kernel's shapes, and test its derivatives",
    "bench": "time a kernel and its gradient",
    "sparsity": "show the pattern of a Jacobian or Hessian, and its colours",
    "cache": "show or clear the cache of compiled code",
}

_EXAMPLES = """\
examples, with `Y[i] = sum_k X[i+k]*W[k]` in conv.tdsl:
  tensorad diff conv.tdsl
  tensorad compile conv.tdsl -o build
  tensorad run conv.tdsl X=x.npy W=w.npy -o y.npz

`tensorad COMMAND --help` describes a command."""

_BAD_INPUT, _BAD_USAGE, _INTERNAL_FAULT = 1, 2, 70


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and gives its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # printed programs are UTF-8, whatever the locale
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            status = _dispatch(sys.argv[1:] if arguments is None else arguments)
        print(end="", flush=True)
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        _abandon_output()
        return 128 + signal.SIGPIPE
    except Exception as error:
        if os.environ.get("TENSORAD_DEBUG"):
            raise
        return _report(error)


def _dispatch(arguments: Sequence[str]) -> int:
    try:
        if not arguments or arguments[0] not in COMMANDS:
            parser = _overview()
            parser.parse_args(arguments)
            parser.print_help(sys.stderr)
            return _BAD_USAGE
        command = importlib.import_module(f"{__name__}.{arguments[0]}")
        description, _, examples = (command.__doc__ or "").partition("\nexamples:")
        parser = argparse.ArgumentParser(
            f"tensorad {arguments[0]}",
            description=description,
            epilog=f"examples:{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.configure(parser)
        options = parser.parse_intermixed_args(arguments[1:])
    except SystemExit as stop:  # argparse has printed help, or what was wrong
        return _BAD_USAGE if stop.code else 0
    command.run(options)
    return 0


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tensorad",
        description="Differentiates formulas in index notation, and compiles them to C or NumPy.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"tensorad {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _report(error: Exception) -> int:
    status = _BAD_INPUT
    match error:
        case CompileError() if error.span:
            message = str(error)  # editors look for file:line:column at the start
        case TensorADError():
            message = f"tensorad: {error}"
        case OSError():
            message = f"tensorad: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}"
        case MemoryError():
            message = "tensorad: out of memory"
        case _:
            status = _INTERNAL_FAULT
            message = f"tensorad: internal error: {error!r}\nTENSORAD_DEBUG=1 shows where, for a bug report"
    try:
        print(end="", flush=True)
    except OSError:
        _abandon_output()
    print(message, file=sys.stderr)
    return status


def _abandon_output() -> None:
    """Python flushes stdout once more as it exits, and would complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
