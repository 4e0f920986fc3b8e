"""Templates, with users' text kept as text in HTML and Markdown."""

import re
import shlex

from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.ext import Extension
from markupsafe import Markup

from loaderproof_reports._text import clip, count, duration, listing, number, percent, printable, times

WEB_ADDRESS = r"https?://[A-Za-z0-9._~:/?#@!$&+,;=%-]+"
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&#$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=^\d)[.)](?= )")


def markdown(value: object) -> str:
    """One line that renders as it reads, in a table cell too, and mentions nobody in a pull request."""
    line = " ".join(printable(str(value)).split())
    return re.sub(r"(?<!\w)@", "@&#8203;", _MARKDOWN.sub(r"\\\g<0>", line))


def cited(text: str) -> Markup:
    """Markdown in which web addresses stay whole, and become links."""
    parts = re.split(f"({WEB_ADDRESS}(?<![.,;:]))", text)
    words = (f"<{part}>" if at % 2 else markdown(part) for at, part in enumerate(parts))
    return Markup(" ".join(filter(None, words)))


def web_address(text: str) -> Markup:
    """The address that `text` begins with, fit to be a link's target in HTML and Markdown; or nothing."""
    found = re.match(WEB_ADDRESS, text)
    return Markup.escape(found[0] if found else "")


def heading_anchor(heading: str) -> Markup:
    """The anchor that GitHub gives a heading in Markdown."""
    return Markup(re.sub(r"[^\w -]", "", " ".join(heading.lower().split())).replace(" ", "-"))


def style_name(standing: str) -> str:
    return re.sub(r"\W+", "-", standing)


def fenced(text: str) -> Markup:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return Markup(f"{fence}sh\n{printable(text)}\n{fence}")


class _KeepBlankLines(Extension):
    """A line statement swallows the blank lines after it, and Markdown needs them."""

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        return source.replace("\n\n", "\n{##}\n")


def render(template: str, **context: object) -> str:
    """Every value is escaped for the template's language, unless it is `Markup`."""
    html = template.endswith(".html.j2")

    def finalize(value: object) -> object:
        if isinstance(value, Markup):
            return value
        return printable(str(value)) if html else markdown(value)

    def prose(text: str) -> Markup:
        """The registry's wording, in which plain names between backticks are code."""
        parts = re.split(r"(?<=\s)`([\w .=()-]+)`", f" {printable(text)}")
        if html:
            spans = (Markup("<code>%s</code>") % part if at % 2 else part for at, part in enumerate(parts))
            return Markup("").join(spans).strip()
        words = (f" `{part}`" if at % 2 else markdown(f"x{part}")[1:] for at, part in enumerate(parts))
        return Markup("".join(words).strip())

    environment = Environment(
        loader=PackageLoader("loaderproof_reports._render"),
        autoescape=html,
        extensions=[] if html else [_KeepBlankLines],
        finalize=finalize,
        undefined=StrictUndefined,
        trim_blocks=html,
        lstrip_blocks=html,
        keep_trailing_newline=True,
        line_statement_prefix=None if html else "%",
    )
    filters = (
        *(cited, clip, duration, fenced, heading_anchor, listing, number),
        *(percent, printable, prose, style_name, times, web_address),
    )
    environment.filters.update({function.__name__: function for function in filters})
    environment.filters.update(command=shlex.join, counted=count)  # Jinja has a `count` of its own.
    return environment.get_template(template).render(context)
