"""The local links of a report's page and of its Markdown."""

import html
import re
from urllib.parse import unquote


def page_links(folder):
    """The local targets of the page's links, and its ids. Users' text is escaped, so a pattern will do."""
    page = (folder / "index.html").read_text(encoding="utf-8")
    links = {unquote(html.unescape(link)) for link in re.findall(r'<a [^>]*?href="(?!https?:)([^"]*)"', page)}
    return links, {html.unescape(id) for id in re.findall(r'<[^>]* id="([^"]*)"', page)}


def dead_links(folder):
    markdown = (folder / "report.md").read_text(encoding="utf-8")
    headings = re.findall(r"^#+ (.*)", markdown, re.MULTILINE)
    anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    in_markdown = set(map(unquote, re.findall(r"(?<!\\)\]\((?!https?:)([^)]*)\)", markdown))), anchors
    return sorted(
        link
        for links, ids in (page_links(folder), in_markdown)
        for link in links
        if not (link[1:] in ids if link.startswith("#") else (folder / link).is_file())
    )
