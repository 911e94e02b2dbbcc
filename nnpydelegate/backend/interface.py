"""What a backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from nnpydelegate.backend.context import Context
from nnpydelegate.backend.running import Run
from nnpydelegate.nnapi import EXTENDED, Model, Operation


class Unsupported(Exception):
    """Raised by `Backend.check` to decline an operation. Its text appears in the report."""


class Backend(ABC):
    """Runs NNAPI operations. Its options are its constructor's keyword arguments."""

    name: str
    version: str = "0"  # part of every cache key: change it whenever compiled results change
    feature_level: int = EXTENDED
    # Unless set, `check` is only asked about operations whose shapes are known and whose settings are constant.
    dynamic_shapes: bool = False

    @abstractmethod
    def check(self, op: Operation) -> None:
        """Return to accept the operation; raise `Unsupported` to decline it."""

    @abstractmethod
    def compile(self, model: Model, context: Context) -> Run:
        """Return `run(inputs, outputs)`, which fills the output arrays. All arrays are C-contiguous."""

    def devices(self) -> Sequence[str]:
        """The devices that this backend can reach here, for `nnpydelegate backends`."""
        return ("CPU",)


def check_operation(backend: Backend, op: Operation) -> None:
    """Ask a backend about an operation, sparing it the dynamic ones unless it has opted in. Raises `Unsupported`."""
    if not backend.dynamic_shapes:
        for position in op.settings:
            if not op.inputs[position].is_constant and not op.inputs[position].omitted:
                raise Unsupported(f"input {position} of {op.type.name} is not a constant")
        if not op.is_static or not all(output.has_known_shape for output in op.outputs):
            raise Unsupported(f"the shapes of {op.type.name} are known only at run time")
    backend.check(op)
