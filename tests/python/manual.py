"""The fenced blocks of the README and the docs."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]


class Snippet(NamedTuple):
    page: str
    language: str
    text: str


SNIPPETS = [
    Snippet(str(page.relative_to(ROOT)), language, textwrap.dedent(text))
    for page in sorted(PAGES)
    for language, text in re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.S | re.M)
]


def snippet(page, words):
    """The one block of a page that has these words."""
    found = [it for it in SNIPPETS if it.page == page and words in it.text]
    assert len(found) == 1, f"{len(found)} blocks of {page} have {words!r}"
    return found[0]
