"""Read a report back from JSON."""

import json
import os
import textwrap
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from nnpydelegate.base.errors import UsageError
from nnpydelegate.report.facts import Record

SCHEMA_VERSION = 1

# What the schema leaves optional.
_NODE_DEFAULTS = {"folded": False, "multiply_adds": 0, "inputs": [], "outputs": []}
_PARTITION_DEFAULTS = {"inputs": [], "outputs": [], "input_bytes": 0, "output_bytes": 0}


@dataclass(frozen=True)
class SavedParts:
    target: Record
    nodes: list[Record]
    partitions: list[Record]
    subgraphs: list[Record]
    sweep: list[Record]
    blockers: list[Record]


def load_facts(path: str | os.PathLike[str]) -> SavedParts:
    import jsonschema  # slow to import, and needed nowhere else

    try:
        saved = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not a JSON report: {error}") from error
    if isinstance(saved, dict) and isinstance(saved.get("schema"), int) and saved["schema"] > SCHEMA_VERSION:
        raise UsageError(f"{path} has schema {saved['schema']}, which needs a later release of nnpydelegate")
    try:
        jsonschema.validate(saved, json.loads(files("nnpydelegate.report").joinpath("schema.json").read_bytes()))
    except jsonschema.ValidationError as error:
        problem = textwrap.shorten(error.message, 120)
        raise UsageError(f"{path} is not a report: at {error.json_path}, {problem}") from error
    return SavedParts(
        target=saved.get("target", {"model": None, "backends": [], "feature_level": None}),
        nodes=[_completed(node, _NODE_DEFAULTS) for node in saved["nodes"]],
        partitions=[_completed(part, _PARTITION_DEFAULTS) for part in saved["partitions"]],
        subgraphs=saved.get("subgraphs", []),
        sweep=saved.get("sweep", []),
        blockers=saved.get("blockers", []),
    )


def _completed(record: Record, defaults: Record) -> Record:
    return record | {key: value for key, value in defaults.items() if key not in record}
