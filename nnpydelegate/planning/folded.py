"""Decide which folded nodes, such as the DEQUANTIZE of float16 weights, must stay on the CPU."""

from nnpydelegate.base.reasons import Reason, Refusal
from nnpydelegate.planning.claims import Claims

_UNREAD = Refusal(Reason.OPERAND_VALUE, "it makes a constant that no node reads")


def settle_folded(claims: Claims) -> Claims:
    """Refuse each folded node that the CPU reads, and name the reader. Delegated readers keep the folded value."""
    if not claims.folded:
        return claims
    readers: dict[int, list[int]] = {index: [] for index in claims.folded}
    for index, needs in enumerate(claims.needs):
        for earlier in claims.folded.intersection(needs):
            readers[earlier].append(index)

    added = {index: _UNREAD for index, nodes in readers.items() if not nodes and index not in claims.refusals}
    # Each node on the CPU, with the one that is to blame for that.
    leaders = {index: index for index in (*claims.refusals, *added) if index not in claims.backends}
    pending = sorted(leaders, reverse=True)
    graph, nodes = claims.graph, claims.graph.nodes

    def follow(index: int, leader: int, relation: str) -> None:
        if index not in leaders:
            address = f"{graph.index}:{leader}" if graph.index else leader
            message = f"{relation} node {address} ({nodes[leader].op}), which stays on the CPU"
            leaders[index], added[index] = leader, Refusal(Reason.FOLLOWER, message)
            pending.append(index)

    while pending:
        index = pending.pop()
        for earlier in claims.folded.intersection(claims.needs[index]):
            follow(earlier, leaders[index], "it makes a constant for")
            # If a delegate reads the end of a DENSIFY -> DEQUANTIZE chain that it has not claimed, XNNPACK takes
            # the DENSIFY alone and the DEQUANTIZE reads garbage. So the chain and its readers stay together.
            if nodes[earlier].op == "DENSIFY":
                for reader in readers.get(index, ()):
                    follow(reader, leaders[index], "it shares sparse weights with")
    return claims.refusing(added)
