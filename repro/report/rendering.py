"""Fill a template, so that users' text stays text: in HTML, in Markdown and in a script."""

import re
from datetime import UTC, datetime

import jinja2

from repro.report import text


def render(template: str, package: str = "repro.report", /, **context: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=template.endswith(".html"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        md=_markdown_text, code=_markdown_code, fenced=_markdown_fenced, literal=ascii, day=_day
    )
    return environment.get_template(template).render(context, text=text)


def _markdown_text(value: object) -> str:
    line = " ".join(str(value).split())
    return re.sub(r"([\\`*_\[\]<>|&~#$!]|^[-+])", r"\\\1", line)


def _markdown_code(value: object) -> str:
    """An indented block, which no content can close."""
    return "\n".join(f"    {line}" for line in str(value).splitlines())


def _markdown_fenced(value: str, language: str) -> str:
    """For code to be copied. The fence is longer than any in it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", value))])
    return f"{fence}{language}\n{value.rstrip()}\n{fence}"


def _day(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M UTC")
