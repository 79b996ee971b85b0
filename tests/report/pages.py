"""Reads a page as a browser's parser would."""

from html.parser import HTMLParser

_INERT = {"html", "meta", "title", "style", "h1", "h2", "h3", "p", "b", "bdi", "small", "span", "div", "code", "pre"}
_INERT |= {"ul", "li", "dl", "dt", "dd", "table", "tr", "th", "td", "details", "summary", "figure"}
_INERT |= {"svg", "g", "line", "polyline", "circle", "rect", "text"}


class Page(HTMLParser):
    """Fails on any element or attribute that could run or load something."""

    def __init__(self, folder):
        super().__init__()
        self.pieces, self.rows, self._in_cell = [], [], False
        source = (folder / "report.html").read_text(encoding="utf-8")
        assert "url(" not in source
        assert "@import" not in source
        self.feed(source)
        self.text = " ".join("".join(self.pieces).split())

    def handle_starttag(self, tag, attrs):
        assert tag in _INERT
        assert not [name for name, _ in attrs if name.startswith("on") or name.endswith(("src", "href"))]
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.pieces.append(data)
        if self._in_cell:
            self.rows[-1][-1] += data

    def cells(self, name):
        """The figures of the first row with this name."""
        return next(row[1:] for row in self.rows if row[0].split("\n")[0] == name)
