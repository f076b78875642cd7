"""A view as a reader gets it: its text, and its tags."""

from html.parser import HTMLParser

from markdown_it import MarkdownIt


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self._text = [], []
        self.feed(html)
        self.text = " ".join("".join(self._text).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))

    def handle_data(self, data):
        self._text.append(data)


def card(run):
    return Page(run._repr_html_())


def report(run):
    return Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(run.report))
