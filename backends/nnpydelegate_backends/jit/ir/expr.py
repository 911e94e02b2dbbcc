"""Elementwise expressions. Fusing two steps is substituting one expression into another.

Floats are computed as float32, int64 as itself, and every other type, bool included, as int32.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from nnpydelegate_backends.jit.cpu.codegen.value import Value
from nnpydelegate_backends.jit.ir.views import View


@dataclass(frozen=True, eq=False)
class Load:
    view: View


@dataclass(frozen=True, eq=False)
class Result:
    """What the step's own kernel computed, such as a convolution's sum."""


@dataclass(frozen=True, eq=False)
class Apply:
    function: Callable[..., Value]
    arguments: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Saturate:
    """`clip(argument + offset, low, high)` on integers. It is a node of its own because a narrowing store does it."""

    argument: Expr
    offset: int
    low: int
    high: int


Expr = Load | Result | Apply | Saturate


def apply(function: Callable[..., Value], *arguments: Expr) -> Expr:
    return Apply(function, arguments)


def saturate(argument: Expr, offset: int, low: int, high: int) -> Expr:
    if not isinstance(argument, Saturate):
        return Saturate(argument, offset, low, high)
    inner_low, inner_high = (min(max(bound + offset, low), high) for bound in (argument.low, argument.high))
    return Saturate(argument.argument, argument.offset + offset, inner_low, inner_high)


def nodes(root: Expr) -> list[Expr]:
    """Every node once, arguments first."""
    found: dict[Expr, None] = {}

    def visit(node: Expr) -> None:
        if node in found:
            return
        if isinstance(node, Apply):
            for argument in node.arguments:
                visit(argument)
        elif isinstance(node, Saturate):
            visit(node.argument)
        found[node] = None

    visit(root)
    return list(found)


def views(root: Expr) -> list[View]:
    return list(dict.fromkeys(node.view for node in nodes(root) if isinstance(node, Load)))


def substitute(root: Expr, replacements: dict[View | Expr, Expr]) -> Expr:
    """Replace some nodes, and the loads of some views."""
    new: dict[Expr, Expr] = {}
    for node in nodes(root):
        if node in replacements:
            new[node] = replacements[node]
        elif isinstance(node, Apply):
            new[node] = replace(node, arguments=tuple(new[argument] for argument in node.arguments))
        elif isinstance(node, Saturate):
            new[node] = saturate(new[node.argument], node.offset, node.low, node.high)
        else:
            new[node] = replacements.get(node.view, node) if isinstance(node, Load) else node
    return new[root]


def readdress(root: Expr, change: Callable[[View], View]) -> Expr:
    return substitute(root, {view: Load(change(view)) for view in views(root)})
