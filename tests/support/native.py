"""A backend whose `bind` gives a NativeCall, with no compiler."""

import ctypes
import sys

from nnpydelegate.backend import NativeCall
from nnpydelegate.runtime import abi
from nnpydelegate.runtime.partition_node import PartitionNode
from support.delegation import Spy


def python_entries(action):
    """How often the action enters a partition through Python."""
    codes = []
    sys.settrace(lambda frame, event, argument: codes.append(frame.f_code))
    try:
        action()
    finally:
        sys.settrace(None)
    return codes.count(PartitionNode.invoke.__code__)


class Native(Spy):
    """Its C function is a callback, which counts as native for all that the core can tell."""

    def compile(self, model, context):
        compiled = super().compile(model, context)

        def bind(inputs, outputs):
            @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
            def function(argument):
                try:
                    compiled(inputs, outputs)
                except ValueError:
                    return -argument
                return 0

            return NativeCall(abi.address_of_function(function), 7, function, lambda status: OSError(f"got {status}"))

        compiled.bind = bind
        return compiled
