"""The `nnpydelegate` command. Each subcommand is a module with `add_arguments(parser)` and `run(arguments) -> int`."""

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import metadata
from typing import NoReturn

from nnpydelegate.base.errors import Error, NotFullyDelegated, UsageError
from nnpydelegate.report.wording import printable

PROGRAM = "nnpydelegate"
COMMANDS = {
    "demo": "accelerate a built-in model; needs no file",
    "report": "show which nodes are delegated, and why the others are not",
    "run": "run a model on inputs from .npy or .npz files",
    "bench": "time the stock interpreter against each backend",
    "profile": "show where a model's time goes",
    "compile": "compile a model ahead of time, for this CPU or others",
    "exec": "run a Python program with all its interpreters wrapped",
    "verify": "find the nodes that a backend gets wrong",
    "backends": "list the installed backends",
    "conformance": "run NNAPI conformance vectors on a backend",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 fine, 1 a check failed, 2 bad usage or input."""
    words = sys.argv[1:] if argv is None else list(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names in any script, whatever the terminal's encoding
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            arguments = _parse(words)
            status: int = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as in `nnpydelegate report model.tflite | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except NotFullyDelegated as error:
        _complain("check failed", error)
        return 1
    except (Error, OSError, MemoryError) as error:
        _complain("error", str(error) or "out of memory")
        return 2
    except KeyboardInterrupt:
        return 130


def _parse(words: Sequence[str]) -> argparse.Namespace:
    """Only the chosen command's module is imported."""
    parser = _Parser(prog=PROGRAM, description="An NNAPI-style delegate for TFLite and LiteRT.")
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {metadata.version(PROGRAM)}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    name = parser.parse_args(words[:1]).command
    module = importlib.import_module(f"{__name__}.{name}")
    module.add_arguments(commands.choices[name])
    return commands.choices[name].parse_intermixed_args(words[1:], argparse.Namespace(run=module.run))


def _complain(severity: str, message: object) -> None:
    line = " ".join(filter(None, str(message).split("\n")))
    print(f"{PROGRAM}: {severity}: {printable(line)}", file=sys.stderr)
