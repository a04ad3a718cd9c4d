"""The commands in docs/cli.md print what it says."""

from support import pages


def test_the_manual(capsys):
    pages.check_console("cli.md", capsys)
