"""The Jinja environment that every view renders its templates in."""

import functools
from typing import TYPE_CHECKING

from workflow_magics.spelling import counted
from workflow_magics.views import text

if TYPE_CHECKING:
    import jinja2


@functools.cache
def templates() -> "jinja2.Environment":
    import jinja2

    from workflow_magics.views.run import brief, budget, children, flow, spend, summary, timeline

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or ""),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.globals.update(
        brief=brief,
        budget=budget,
        children=children,
        flow=flow,
        spend=spend,
        summary=summary,
        text=text,
        counted=counted,
        percent=timeline.percent,
    )
    environment.filters.update(md=text.markdown, prose=text.prose, fenced=text.fenced)
    return environment
