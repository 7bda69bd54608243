"""The HTML page, which holds its figures and videos and needs no other file."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib import resources

import jinja2

from dppo.report.figures import Drawing
from dppo.report.formats import Table
from dppo.report.groups import Task
from dppo.report.videos import Video
from dppo.text import printable
from dppo.version import VERSION


@dataclass(frozen=True)
class Section:
    task: Task
    tables: dict[str, Table]
    """By the stem of their files, as are the drawings."""
    drawings: dict[str, Drawing]

    @property
    def results(self) -> dict[str, Table]:
        """The tables to read first. A score means little without its cost."""
        return {stem: table for stem, table in self.tables.items() if table.name in ("scores", "costs")}


def render_page(
    title: str,
    facts: Sequence[str],
    notes: Sequence[str],
    sections: Sequence[Section],
    runs: Table,
    pictures: dict[str, bytes],
    videos: Sequence[Video],
) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"base64": lambda data: base64.b64encode(data).decode(), "printable": printable}
    template = environment.from_string((resources.files("dppo.report") / "page.html").read_text("utf-8"))
    return template.render(
        title=title,
        facts=facts,
        notes=notes,
        sections=sections,
        runs=runs,
        pictures=pictures,
        videos=videos,
        made=f"dppo {VERSION}, {datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
    )
