"""An overlay for Model Explorer, which calls it custom node data and finds nodes by their outputs' names."""

import json

from nnpydelegate.report import views
from nnpydelegate.report.facts import Record


def render(report: Record) -> str:
    colors, names = views.colors(report), views.tensor_names(report)
    results: dict[int, Record] = {graph["index"]: {} for graph in report["subgraphs"]}
    for node in report["nodes"]:
        subgraph = node["subgraph"]
        result = {"value": views.placement(node), "bgColor": colors[subgraph, node["index"]], "textColor": "#000000"}
        for tensor in node["outputs"]:
            if name := names.get((subgraph, tensor)):
                results[subgraph][name] = result
    overlays: Record = {}
    for graph in report["subgraphs"]:  # namesakes share an id
        overlays.setdefault(_graph_id(graph), {"results": {}})["results"].update(results[graph["index"]])
    # One graph's data needs no id: it applies to the graph that is open.
    return json.dumps(next(iter(overlays.values())) if len(results) == 1 else overlays, indent=1) + "\n"


def _graph_id(graph: Record) -> str:
    unnamed = f"subgraph_{graph['index']}" if graph["index"] else "main"
    return str(graph["name"] or graph.get("signature") or unnamed)
