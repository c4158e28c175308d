"""Render HTML pages that need no network and run no script. Equations become MathML."""

import html
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import jinja2
import latex2mathml.converter
import pygments
from bs4 import BeautifulSoup
from nbconvert.filters.ansi import ansi2html
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from speakerlab.views.notebook import format_result
from speakerlab.workbook.lab import WIDGET_MIME_TYPE

_MAX_TABLE_CHARACTERS = 40  # the width of a phone's screen


class _CellRenderer(IPythonRenderer):
    """Renders Markdown cells. A link to a notebook points to its entry in `pages`, or becomes plain text."""

    pages: Mapping[str, str]

    def link(self, text: str, url: str, title: str | None = None) -> str:
        if urlsplit(url).scheme in ("http", "https", "mailto"):
            return super().link(text, url, title)
        page = self.pages.get(unquote(urlsplit(url).path).rpartition("/")[2])
        return super().link(text, quote(page), title) if page else text

    def inline_math(self, body: str) -> str:
        return _render_mathml(body, "inline")

    def block_math(self, body: str) -> str:
        return _render_mathml(body, "block")

    def latex_environment(self, name: str, body: str) -> str:
        return _render_mathml(f"\\begin{{{name}}}{body}\\end{{{name}}}", "block")


class _OutputRenderer(_CellRenderer):
    """Renders Markdown outputs. It escapes HTML, because a tag may be part of a speaker's name."""

    def inline_html(self, html: str) -> str:
        return self.escape_html(html)

    block_html = inline_html


def _render_mathml(latex: str, display: str) -> str:
    try:
        # The converter lacks `aligned` and `\arg`, and does not escape angle brackets in text.
        latex = re.sub(r"\\(arg(?:max|min)?)(?![A-Za-z])", r"\\operatorname{\1}\\,", latex)
        latex = latex.replace("{aligned}", "{align*}").replace("<", r" \lt ").replace(">", r" \gt ")
        return str(latex2mathml.converter.convert(latex, display=display))
    except Exception:  # its errors share no base class
        return f"<code>{html.escape(latex)}</code>"


def _render_markdown(
    source: str, pages: Mapping[str, str], *, is_output: bool = False, attachments: dict[str, Any] | None = None
) -> str:
    renderer_class = _OutputRenderer if is_output else _CellRenderer
    renderer = renderer_class(
        escape=False, allow_harmful_protocols=False, exclude_anchor_links=True, attachments=attachments
    )
    renderer.pages = pages
    return MarkdownWithMath(renderer).render(source)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("speakerlab.workbook"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.globals |= {"format_figure": format_result, "WIDGET_MIME_TYPE": WIDGET_MIME_TYPE}
_TEMPLATES.filters |= {
    "ansi": ansi2html,
    "markdown": _render_markdown,
    "python": lambda source: pygments.highlight(source, PythonLexer(), HtmlFormatter(noclasses=True, cssclass="code")),
}


def render_page(template: str, **variables: Any) -> str:
    """Render `template`, and label the cells of each table that is too wide for a phone."""
    return re.sub(r"(?s)<table\b.*?</table>", _label_cells, _TEMPLATES.get_template(template).render(**variables))


def _label_cells(match: re.Match[str]) -> str:
    """Give each cell of a wide table its column heading, which a narrow screen shows instead of the header row."""
    table = BeautifulSoup(match[0], "html.parser")
    header, body = ([row.select("th, td") for row in table.select(f"{part} tr")] for part in ("thead", "tbody"))
    if len(set(map(len, header + body))) != 1 or not header:  # merged cells: the table scrolls instead
        return match[0]
    words = [re.split("[ \n]", " ".join(cell.text for cell in column)) for column in zip(*header, *body, strict=True)]
    if sum(2 + max(map(len, column), default=0) for column in words) > _MAX_TABLE_CHARACTERS:
        table.select("table")[0]["data-stacked"] = ""
        for row in body:
            for cell, *headings in zip(row, *header, strict=True):
                cell["data-label"] = " ".join(heading.text for heading in headings).strip()
    return str(table)
