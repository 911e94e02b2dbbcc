"""What has become of a partition at one set of shapes."""

import math
from dataclasses import dataclass

from nnpydelegate.backend import Backend, Cache, Executable
from nnpydelegate.base.reasons import Refusal
from nnpydelegate.execution.background import Errand
from nnpydelegate.execution.ports import Ports
from nnpydelegate.mapping import Linked


@dataclass(frozen=True, eq=False)
class Ready:
    """A backend runs it."""

    backend: Backend
    linked: Linked
    ports: Ports
    executable: Executable
    cache: Cache
    compile_seconds: float


@dataclass(frozen=True, eq=False)
class Declined:
    """The CPU runs it, because the backend cannot, or is slower."""

    refusal: Refusal
    error: Exception | None = None  # kept only for `strict` to raise
    until: float = math.inf  # the time at which to ask again


@dataclass(frozen=True, eq=False)
class Pending:
    """The CPU runs it while another thread compiles."""

    errand: Errand[Ready | Declined]


State = Ready | Declined | Pending
