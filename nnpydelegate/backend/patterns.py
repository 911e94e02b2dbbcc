"""Finding chains of operations that a backend takes as one."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from nnpydelegate.nnapi import Extension, Op, Operand, Operation

Pattern = Sequence[Op | Extension]
Chain = tuple[Operation, ...]


def find_chains(
    operations: Sequence[Operation],
    exposed: Collection[Operand],
    patterns: Sequence[Pattern],
    accepts: Callable[[Chain], bool],
) -> list[Chain]:
    """Chains that fit a pattern and share no operation. The earlier start wins, and then the longer pattern.

    Each operation of a chain but the last has one output, which only the next one reads and which is not `exposed`.
    """
    readers: defaultdict[Operand, set[Operation]] = defaultdict(set)
    for op in operations:
        for operand in op.inputs:
            readers[operand].add(op)
    successors = {
        op: next(iter(readers[op.outputs[0]]))
        for op in operations
        if len(op.outputs) == 1 and op.outputs[0] not in exposed and len(readers[op.outputs[0]]) == 1
    }
    longest_first = sorted(map(tuple, patterns), key=len, reverse=True)
    chains: list[Chain] = []
    taken: set[Operation] = set()
    for first in operations:
        for pattern in longest_first:
            chain = [first]
            while len(chain) < len(pattern) and chain[-1] in successors:
                chain.append(successors[chain[-1]])
            if tuple(op.type for op in chain) == pattern and taken.isdisjoint(chain) and accepts(tuple(chain)):
                chains.append(tuple(chain))
                taken.update(chain)
                break
    return chains
