"""JSON with one record a line, as for reports."""

from nnpydelegate.profiling.result import Profile
from nnpydelegate.report.formats import json


def render(profile: Profile) -> str:
    return json.render(profile.to_dict())
