"""Decide which folded nodes, such as the DEQUANTIZE of float16 weights, must stay on the CPU."""

from nnpydelegate.base.reasons import Reason, Refusal
from nnpydelegate.planning.claims import Claims

_UNREAD = Refusal(Reason.OPERAND_VALUE, "it makes a constant that no node reads")


def settle_folded(claims: Claims) -> Claims:
    """Refuse each folded node that the CPU reads, with its reader's code. Delegated readers keep the folded value."""
    if not claims.folded:
        return claims
    readers: dict[int, list[int]] = {index: [] for index in claims.folded}
    for index, needs in enumerate(claims.needs):
        for earlier in claims.folded.intersection(needs):
            readers[earlier].append(index)

    added = {index: _UNREAD for index, nodes in readers.items() if not nodes and index not in claims.refusals}
    on_cpu = {index: found[-1] for index, found in claims.refusals.items() if index not in claims.backends} | added
    pending = sorted(on_cpu, reverse=True)

    def follow(index: int, cause: Refusal, message: str) -> None:
        if index not in on_cpu:
            on_cpu[index] = added[index] = Refusal(cause.code, message, cause.backend)
            pending.append(index)

    nodes = claims.graph.nodes
    while pending:
        index = pending.pop()
        for earlier in claims.folded.intersection(claims.needs[index]):
            follow(earlier, on_cpu[index], "its constant is read by a node that stays on the CPU")
            # If a delegate reads the end of a DENSIFY -> DEQUANTIZE chain that it has not claimed, XNNPACK takes
            # the DENSIFY alone and the DEQUANTIZE reads garbage. So the chain and its readers stay together.
            if nodes[earlier].op == "DENSIFY":
                for reader in readers.get(index, ()):
                    follow(reader, on_cpu[index], "it reads sparse weights that are unpacked on the CPU")
    return claims.refusing(added)
