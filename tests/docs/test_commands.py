"""Each block of commands in the README and the manual runs, by itself and in an empty folder."""

import pytest

from tests.docs import shell
from tests.docs.pages import Block, blocks
from tests.docs.supplies import supply

# test_findings.py runs that page's commands, a target at a time.
BLOCKS = [
    block
    for block in blocks("sh")
    if block.page != "findings.md" and not all(x.startswith(shell.NOT_RUN) for x in block.commands)
]


@pytest.mark.full(but=["models.md:*", "reports.md:*", "teflon.md:*", "install.md:*"])
@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_a_block_runs(block, request, monkeypatch, stack):
    supply(block.text, request)
    shell.run(block, monkeypatch, stack)


@pytest.mark.parametrize(
    ("command", "words"),
    [("cmake --build .", "no test covers cmake"), ("npuvet ops --fast", "npuvet ops --fast")],
)
def test_a_command_that_is_unknown_or_fails_is_noticed(command, words, monkeypatch, stack):
    with pytest.raises(AssertionError, match=words):
        shell.run(Block("page.md", 1, "sh", command), monkeypatch, stack)
