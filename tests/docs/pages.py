"""Reads the manual."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for pattern in ("*.md", "docs/*.md") for page in sorted(ROOT.glob(pattern))}
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def blocks(name, language):
    return [code for kind, code in _BLOCK.findall(PAGES[name].read_text(encoding="utf-8")) if kind == language]


def pages_with(language):
    return [name for name in PAGES if blocks(name, language)]


def commands(name):
    """Each line of the page's shell blocks, as words."""
    lines = "".join(blocks(name, "sh")).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def prose(page):
    return _BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
