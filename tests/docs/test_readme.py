"""The examples in README.md do what it says, and its table lists the whole manual."""

import re

from support import pages

PAGE = "../README.md"


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pages.check_console(PAGE, capsys)


def test_the_python():
    pages.check_python(PAGE)


def test_every_page_is_listed():
    assert set(re.findall(r"\(docs/(\w+\.md)\)", pages.text_of(PAGE))) == {
        page.name for page in pages.DOCS.glob("*.md")
    }
