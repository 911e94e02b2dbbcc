"""Backends that get something wrong on purpose."""

import contextlib

import numpy as np

import nnpydelegate as nd
from nnpydelegate.backend.registry import create_backend


def shifted(result):
    """Off by three steps or by one per cent, and still in range."""
    if result.dtype.kind == "f":
        return result * 1.01
    return np.where(result > np.iinfo(result.dtype).max - 3, result - 3, result + 3)


class Spoiler(nd.Backend):
    """Runs the reference backend an operation at a time, and changes the results of those `chosen(op, model)`."""

    name = "spoiler"

    def __init__(self, chosen, change=shifted):
        self.chosen, self.change, self.inner = chosen, change, create_backend("reference")

    def check(self, op):
        self.inner.check(op)

    def compile(self, model, context):
        steps = []
        for op in model.operations:
            sources = tuple(dict.fromkeys(x for x in op.inputs if not (x.is_constant or x.omitted or x.model)))
            step = self.inner.compile(nd.nnapi.Model((op,), sources, op.outputs), context)
            steps.append((step, sources, op.outputs, self.chosen(op, model)))

        def run(inputs, outputs):
            values = dict(zip(model.inputs, inputs))
            for step, sources, targets, is_chosen in steps:
                results = [np.empty(target.shape, target.dtype) for target in targets]
                step([values[source] for source in sources], results)
                for result in results if is_chosen else ():
                    result[...] = self.change(result)
                values.update(zip(targets, results))
            for operand, output in zip(model.outputs, outputs):
                output[...] = values[operand]

        return run


def of_type(name):
    return lambda op, model: op.type.name == name


def with_weights_of(node):
    return lambda op, model: len(op.inputs) > 1 and np.array_equal(op.inputs[1].value, node.inputs[1].data)


def together(chosen, other):
    """Only when compiled with the other operation, as a bad fusion would."""
    return lambda op, model: chosen(op, model) and any(other(second, model) for second in model.operations)


class Rewritten(nd.Backend):
    """The reference backend, with a change to each input before a run and to each output after it."""

    name = "rewritten"

    def __init__(self, before=lambda x: x, after=lambda x: x, raises=True):
        self.before, self.after, self.raises, self.inner = before, after, raises, create_backend("reference")
        self.contexts = []

    def check(self, op):
        self.inner.check(op)

    def compile(self, model, context):
        self.contexts.append(context)
        right = self.inner.compile(model, context)

        def run(inputs, outputs):
            with contextlib.suppress(*() if self.raises else (nd.nnapi.NnapiError,)):
                right([np.asarray(self.before(x)) for x in inputs], outputs)
            for output in outputs:
                output[...] = self.after(output)

        return run
