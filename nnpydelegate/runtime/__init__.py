"""Living inside the user's interpreter. Raw pointers and the runtime's private attributes stay in this package."""

from nnpydelegate.runtime.api import Delegate, check_options, get_report, unwrap, wrap, wrap_later
from nnpydelegate.runtime.profile import PartitionTimes, time_partitions
from nnpydelegate.runtime.shared_state import SharedState, share_state

__all__ = [
    "Delegate",
    "PartitionTimes",
    "SharedState",
    "check_options",
    "get_report",
    "share_state",
    "time_partitions",
    "unwrap",
    "wrap",
    "wrap_later",
]
