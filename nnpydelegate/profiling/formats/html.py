"""The report's page, with each node coloured by the time of the steps that compute it."""

import math
from collections import defaultdict

from nnpydelegate.profiling import views
from nnpydelegate.profiling.result import Profile
from nnpydelegate.report.facts import Record
from nnpydelegate.report.formats import html
from nnpydelegate.report.views import Address
from nnpydelegate.report.wording import duration

_COLD, _HOT = (255, 247, 224), (240, 82, 60)
_UNTIMED = "#d4d4d8"


def render(profile: Profile) -> str:
    covering: defaultdict[Address, list[Record]] = defaultdict(list)
    for step in profile.steps:
        for subgraph, index in step["nodes"]:
            covering[subgraph, index].append(step)
    seconds = {address: sum(step["seconds"] for step in steps) for address, steps in covering.items()}
    longest = max(seconds.values(), default=0.0) or profile.seconds
    colors = {(node["subgraph"], node["index"]): _UNTIMED for node in profile.report.nodes}
    colors |= {address: _heat(spent / longest) for address, spent in seconds.items()}
    notes = {
        address: f"Time: {duration(spent)}, {views.share(spent, profile)} of the call, in "
        + ", ".join(dict.fromkeys(step["name"] for step in covering[address]))
        for address, spent in seconds.items()
    }
    legend = {duration(longest * part): _heat(part) for part in (0.01, 0.25, 1)} | {"no time of its own": _UNTIMED}
    caption = "Every node in order; those of one step share its colour."
    theme = html.Theme(colors, legend, caption, notes, views.summary(profile), views.tables(profile))
    return html.render(profile.report.to_dict(), theme)


def _heat(part: float) -> str:
    """The square root keeps middling steps apart from trivial ones."""
    return "#" + bytes(round(cold + (hot - cold) * math.sqrt(part)) for cold, hot in zip(_COLD, _HOT)).hex()
