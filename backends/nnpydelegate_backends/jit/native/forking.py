"""`with no_fork:` makes a fork wait. It is for short work that holds a lock we cannot renew: an import's, or LLVM's."""

import functools
import importlib
import os
import threading

no_fork = threading.RLock()
# The forking thread keeps its identity in the child, so it can release the lock there.
os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release)


@functools.cache
def import_whole(name: str) -> None:
    """No child of a fork will find the module half imported."""
    with no_fork:
        importlib.import_module(name)
