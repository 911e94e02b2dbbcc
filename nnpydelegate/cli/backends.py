"""`nnpydelegate backends`: each backend's version, level and devices, or why it is unavailable."""

import argparse
import json
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from nnpydelegate.backend.registry import BackendUnavailable, create_backend, list_backends
from nnpydelegate.base.errors import UsageError
from nnpydelegate.cli.common import prints_to_stderr
from nnpydelegate.nnapi.levels import level_name
from nnpydelegate.report.wording import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def run(arguments: argparse.Namespace) -> int:
    with prints_to_stderr():
        backends = [_describe(name) for name in list_backends()]
    if arguments.json:
        print(json.dumps({"schema": 1, "backends": backends}, indent=2))
        return 0
    table = Table("Backend", "Version", "Level", "Devices", box=None, pad_edge=False)
    for backend in backends:
        if backend["available"]:
            cells = [backend["version"], level_name(backend["feature_level"]), ", ".join(backend["devices"])]
        else:
            cells = ["-", "-", "unavailable"]
        table.add_row(*(Text(printable(cell)) for cell in (backend["name"], *cells)))
    Console().print(table)
    # Below the table and unwrapped, so that a command in a reason can be copied.
    for backend in backends:
        if not backend["available"]:
            print("\n" + printable(f"{backend['name']}: {backend['reason']}"))
    return 0


def _describe(name: str) -> dict[str, Any]:
    try:
        backend = create_backend(name)
        facts = {"version": str(backend.version), "feature_level": int(backend.feature_level)}
        devices = backend.devices()
        names = [devices] if isinstance(devices, str) else list(map(str, devices))
        return {"name": name, "available": True, **facts, "devices": names}
    except BackendUnavailable as error:
        reason = error.reason
    except UsageError as error:  # it has an option without a default
        reason = str(error)
    except (Exception, SystemExit) as error:
        reason = f"{type(error).__name__}: {error}"
    return {"name": name, "available": False, "reason": reason}
