"""A backend whose `bind` gives a NativeCall, with no compiler."""

import ctypes

from nnpydelegate.backend import NativeCall
from nnpydelegate.runtime import abi
from support.delegation import Spy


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
