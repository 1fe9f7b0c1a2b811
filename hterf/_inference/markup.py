"""HTML from template strings, in which text is escaped unless it was made here."""

from html import escape
from string.templatelib import Interpolation, Template


class Html(str):
    """Markup that is safe to embed."""


def html(content: object) -> Html:
    """Render a template or a list of them. Anything else but `Html` is text."""
    match content:
        case Html():
            return content
        case Template():
            return Html("".join(html(part) if type(part) is not str else part for part in content))
        case Interpolation(value, _, _, spec):
            return html(format(value, spec) if spec else value)
        case list():
            return Html("".join(map(html, content)))
    return Html(escape(str(content)))
