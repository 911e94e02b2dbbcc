"""A model's inputs from .npy and .npz files, and its outputs as an .npz file."""

import argparse
import io
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from nnpydelegate.base.errors import UsageError
from nnpydelegate.cli.common import whole_number
from nnpydelegate.nnapi import Array
from nnpydelegate.report.wording import printable
from nnpydelegate.tflite.entry import Entry, seeded_values

_NPY, _NPZ, _PICKLE = b"\x93NUMPY", b"PK", b"\x80"


def add_input_arguments(parser: argparse.ArgumentParser, seeded: bool) -> None:
    """With `seeded`, inputs are made up when no file is given."""
    described = ".npy or .npz files, by position or name" + (" (default: seeded values)" if seeded else "")
    parser.add_argument("files", nargs="*", metavar="[NAME=]INPUT", help=described)
    parser.add_argument(
        "-i", "--input", action="extend", nargs="+", default=[], metavar="INPUT", help="the same, as a flag"
    )
    parser.add_argument("--signature", metavar="KEY", help="default: the main subgraph")
    if seeded:
        parser.add_argument(
            "--seed", type=whole_number, default=0, metavar="N", help="for the seeded values (default: 0)"
        )


def input_files(arguments: argparse.Namespace) -> list[tuple[str | None, Path]]:
    """Each file, with the name that it was given. A file's own name may contain `=`."""
    files: list[tuple[str | None, Path]] = []
    for text in [*arguments.files, *arguments.input]:
        name, equals, path = text.partition("=")
        files.append((name, Path(path)) if equals and not Path(text).exists() else (None, Path(text)))
    return files


def read_inputs(arguments: argparse.Namespace, entry: Entry) -> list[Array]:
    """Named arrays take their inputs, and the others fill the remaining ones in order."""
    files = input_files(arguments)
    if not files and "seed" in arguments:
        return seeded_values(entry.graph.inputs, arguments.seed)
    positions = {tensor.name: i for i, tensor in enumerate(entry.graph.inputs)}
    positions |= {name: i for i, name in enumerate(entry.input_names)}
    named: dict[int, Array] = {}
    unnamed = []
    for given, path in files:
        arrays = _load(path)
        if given is not None and len(arrays) != 1:
            raise UsageError(f"{path} holds {len(arrays)} arrays, so it cannot be the input {given!r}")
        for stored, array in arrays:
            name = stored if given is None else given
            if name is None:
                unnamed.append(array)
            elif name not in positions:
                raise UsageError(f"{path}: there is no input {name!r}; the model takes {entry.describe_inputs()}")
            elif named.setdefault(positions[name], array) is not array:
                raise UsageError(f"the input {name!r} is given twice")
    for position in sorted(named):
        unnamed.insert(position, named[position])
    return entry.check_inputs(unnamed)


def npz_bytes(names: Iterable[str], arrays: Sequence[Array]) -> bytes:
    """Unlike `np.savez`, this takes any names. One that is empty or repeated gets its position appended."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for position, (name, array) in enumerate(zip(map(printable, names), arrays)):
            while not name or f"{name}.npy" in archive.namelist():
                name += f"_{position}"
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(bytes) if array.dtype.hasobject else array, allow_pickle=False)
    return content.getvalue()


def _load(path: Path) -> list[tuple[str | None, Array]]:
    """The content decides the format, not the suffix. `np.savez` calls its unnamed arrays arr_0, arr_1 and so on."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    pickled = UsageError(f"{path} holds pickled objects, which are refused because loading them can run code")
    if not data.startswith((_NPY, _NPZ)):
        raise pickled if data.startswith(_PICKLE) else UsageError(f"{path} is neither an .npy nor an .npz file")
    try:
        content = np.load(io.BytesIO(data), allow_pickle=False)
        if isinstance(content, np.ndarray):
            return [(None, content)]
        unnamed = [name for i in range(len(content.files)) if (name := f"arr_{i}") in content]
        return [(None, content[name]) for name in unnamed] + [(n, content[n]) for n in content if n not in unnamed]
    except Exception as error:  # NumPy, zipfile and zlib raise a dozen kinds
        raise pickled if "pickle" in str(error) else UsageError(f"{path} is damaged: {error}") from None
