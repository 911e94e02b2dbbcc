"""Judging one node, or one run of nodes, of a partition."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from nnpydelegate.backend import Context
from nnpydelegate.base.errors import Error
from nnpydelegate.nnapi import Array
from nnpydelegate.planning import Partition, Plan
from nnpydelegate.tflite.graph import Node, Tensor
from nnpydelegate.verification import tolerance
from nnpydelegate.verification.excerpt import UNWRITTEN, BackendFailed, Excerpt
from nnpydelegate.verification.floating import is_quantized
from nnpydelegate.verification.result import Culprit, Fault
from nnpydelegate.verification.trace import Tracer, Values

_DRIFT_TRIALS = 4
_DRIFT_MARGIN = 2
_FLOAT_ROUNDING = 1e-6
_HALF_FLOAT_ROUNDING = 1e-3


class Judge:
    """Runs parts of one partition on its backend, fed with the reference kernels' own values.

    A node alone is compared with the reference kernels. A run of nodes is compared with those nodes run one at a time
    by the same backend: they have been judged already, and this way what their rounding adds up to is not blamed.
    """

    def __init__(self, plan: Plan, partition: Partition, tracer: Tracer, context: Context) -> None:
        self.graph, self.lowering, self.partition, self.context = plan.graph, plan.lowering, partition, context
        self.trace = trace = tracer.traces[plan.graph.index]
        self._skipped = tracer.skipped
        folded = [node for node in plan.with_folded_producers(partition) if self.lowering.is_folded(node)]
        self.folded = {tensor: trace[tensor] for node in folded for tensor in node.outputs if tensor in trace}
        self.nodes = [node for node in partition.nodes if not self.lowering.is_folded(node)]
        self._outputs = set(partition.outputs)
        self._readers: defaultdict[Tensor | None, set[Node]] = defaultdict(set)
        for node in self.nodes:
            for tensor in node.inputs:
                self._readers[tensor].add(node)
        self._alone: dict[Node, Callable[[Values], Values]] = {}

    def node_problem(self, node: Node) -> str | None:
        excerpt = self._excerpt([node])
        feed = self._feed(excerpt)
        try:
            self._alone[node] = self._compile(excerpt)
            actual = self._alone[node](feed)
        except BackendFailed as error:
            return str(error)

        if node in self._skipped:
            try:
                expected = excerpt.on_cpu(feed, reference=False)
            except Error:
                return None  # nothing can judge it, as the tracer's note says
        elif all(feed[tensor] is self.trace[tensor] and not tensor.is_variable for tensor in excerpt.inputs):
            expected = self.trace
        else:  # the node keeps state, or was fed something else than in the trace
            expected = excerpt.on_cpu(feed, reference=True)
        problem = self._compare(node, feed, actual, expected)
        return problem if problem and not self._is_right_in_float(excerpt, feed, actual, expected) else None

    def run_problem(self, nodes: Sequence[Node], allow_drift: bool = True) -> str | None:
        """The nodes must have passed `node_problem`.

        Fusing changes rounding, and a long run amplifies that. `allow_drift` measures by how much, and forgives it.
        """
        excerpt = self._excerpt(nodes)
        feed = self._feed(excerpt)
        try:
            actual = self._compile(excerpt)(feed)
            expected = self._one_at_a_time(nodes, feed)
        except BackendFailed as error:
            return str(error)
        makers = {tensor: node for node in nodes for tensor in (*node.inputs, *node.outputs) if tensor}
        makers |= {tensor: node for node in nodes for tensor in node.outputs}
        trials: list[Values] = []
        for tensor in excerpt.outputs:
            allowed = self._allowed(makers[tensor], tensor, expected[tensor], expected)
            problem = tolerance.describe_mismatch(actual[tensor], expected[tensor], allowed)
            if problem and allow_drift:
                seeds = range(_DRIFT_TRIALS)
                trials = trials or [self._one_at_a_time(nodes, feed, np.random.default_rng(seed)) for seed in seeds]
                if _within_drift(actual[tensor], expected[tensor], [trial[tensor] for trial in trials], allowed):
                    continue
            if problem:
                return problem
        return None

    def has_finite_inputs(self, node: Node) -> bool:
        return all(tolerance.finite(self.trace[t]) is self.trace[t] for t in node.inputs if t in self.trace)

    def fault(self, nodes: Sequence[Node], problem: str) -> Fault:
        excerpt = self._excerpt(nodes, open_state=False)
        feed = self._feed(excerpt)
        culprits = tuple(Culprit(self.graph.index, node.index, node.op) for node in nodes)
        inputs = tuple(feed[tensor] for tensor in excerpt.inputs)
        return Fault(self.partition.backend.name, culprits, problem, excerpt.write(self.trace), inputs)

    def _compare(self, node: Node, feed: Values, actual: Values, expected: Values, slack: float = 0) -> str | None:
        for tensor, result in actual.items():
            allowed = self._allowed(node, tensor, expected[tensor], feed) + slack
            result = tolerance.settle_ties(node, tensor, result, expected[tensor], self._inputs(node, feed))
            if problem := tolerance.describe_mismatch(result, expected[tensor], allowed):
                if UNWRITTEN.fills(result):
                    return "it left its output unwritten; `run` must fill it in place"
                return problem
        return None

    def _is_right_in_float(self, excerpt: Excerpt, feed: Values, actual: Values, reference: Values) -> bool:
        """A second opinion, since the quantized reference kernels approximate, and some can overflow."""
        try:
            exact = excerpt.in_float(feed)
        except Error:
            return False
        slack = 0.0
        if excerpt.is_dynamic_range:  # a backend may quantize the activations too, in a way of its own
            slack = 2 * max(tolerance.errors(reference[tensor], exact[tensor]).max(initial=0) for tensor in exact)
        return self._compare(excerpt.nodes[0], feed, actual, exact, slack) is None

    def _excerpt(self, nodes: Sequence[Node], open_state: bool = True) -> Excerpt:
        """What only these nodes read is no output, which leaves the backend free to fuse them."""
        inside = set(nodes)
        outputs = [
            tensor
            for node in nodes
            for tensor in node.outputs
            if tensor in self._outputs or not self._readers[tensor] or self._readers[tensor] - inside
        ]
        return Excerpt(self.graph, nodes, outputs, self.folded, open_state)

    def _compile(self, excerpt: Excerpt) -> Callable[[Values], Values]:
        return excerpt.compile(self.partition.backend, self.lowering, self.partition.level, self.context)

    def _feed(self, excerpt: Excerpt) -> Values:
        """Kernels differ in what they make of a NaN or an infinity, and none is wrong: so these become zeros."""
        return {tensor: tolerance.finite(self.trace[tensor]) for tensor in excerpt.inputs}

    def _inputs(self, node: Node, values: Values) -> list[Array]:
        known = (values.get(t, self.folded.get(t, t.data)) for t in node.inputs if t)
        return [value for value in known if value is not None]

    def _allowed(self, node: Node, tensor: Tensor, expected: Array, values: Values) -> Array | float:
        operations = len(self.lowering.lower(node, self.partition.level).operations)
        inputs = [values[source] for source in node.inputs if source in values]
        return tolerance.allowed_error(node, tensor, expected, inputs, operations, self.context.allow_fp16)

    def _one_at_a_time(self, nodes: Sequence[Node], feed: Values, noise: np.random.Generator | None = None) -> Values:
        """With `noise`, what the nodes pass on is rounded otherwise, at random."""
        values = dict(feed)
        for node in nodes:
            for tensor, value in self._alone[node](values).items():
                is_passed_on = node is not nodes[-1]
                values[tensor] = self._rounded_otherwise(tensor, value, noise) if noise and is_passed_on else value
        return values

    def _rounded_otherwise(self, tensor: Tensor, value: Array, noise: np.random.Generator) -> Array:
        steps = noise.integers(-1, 2, value.shape)
        if value.dtype.kind == "f":
            rounding = _HALF_FLOAT_ROUNDING if self.context.allow_fp16 else _FLOAT_ROUNDING
            return np.asarray(value * (1 + rounding * steps), value.dtype)
        if is_quantized(tensor):
            limits = np.iinfo(value.dtype)
            return np.asarray(np.clip(value + steps, limits.min, limits.max), value.dtype)
        return value


def _within_drift(actual: Array, expected: Array, trials: Sequence[Array], allowed: Array | float) -> bool:
    """Whether both the largest and the mean error are like those that rounding otherwise gave."""
    if actual.shape != expected.shape:
        return False
    excess = np.maximum(tolerance.errors(actual, expected) - allowed, 0)
    drifts = [tolerance.errors(trial, expected) for trial in trials]
    largest, mean = max(drift.max() for drift in drifts), max(drift.mean() for drift in drifts)
    return bool(excess.max() <= _DRIFT_MARGIN * largest and excess.mean() <= _DRIFT_MARGIN * mean)
