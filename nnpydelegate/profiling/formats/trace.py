"""The Trace Event JSON format, which Perfetto opens. One typical call is drawn, from the medians laid end to end."""

import json
from itertools import groupby

from nnpydelegate.profiling import views
from nnpydelegate.profiling.result import Profile
from nnpydelegate.report.facts import Record
from nnpydelegate.report.wording import address

_WRAPPED, _STOCK = 1, 2


def render(profile: Profile) -> str:
    backends = {part["id"]: part["backend"] for part in profile.partitions}
    slices: list[Record] = []
    now = 0  # in whole nanoseconds, since slices that overlap by a rounding error do not nest
    for number, steps in groupby(profile.steps, key=lambda step: step["partition"]):
        start, inner = now, []
        for step in steps:
            length = round(step["seconds"] * 1e9)
            nodes = [f"{address(*node)} {op}" for node, op in zip(step["nodes"], step["ops"])]
            name = f"{step['name']}: {views.ops(step)}" if nodes else step["name"]
            inner.append(_slice(name, now, length) | {"args": {"nodes": ", ".join(nodes)}})
            now += length
        slices += (
            [_slice(f"partition {number} on {backends[number]}", start, now - start)] if number in backends else []
        )
        slices += inner
    stock = _slice("call", 0, round(profile.stock_seconds * 1e9)) | {"tid": _STOCK}
    tracks = [
        {"name": "thread_name", "ph": "M", "pid": 1, "tid": track, "args": {"name": name}}
        for track, name in ((_WRAPPED, "wrapped"), (_STOCK, "stock"))
    ]
    return (
        json.dumps({"traceEvents": [*tracks, _slice("call", 0, now), *slices, stock], "displayTimeUnit": "ns"}) + "\n"
    )


def _slice(name: str, start: int, length: int) -> Record:
    return {"name": name, "ph": "X", "pid": 1, "tid": _WRAPPED, "ts": start / 1000, "dur": length / 1000}
