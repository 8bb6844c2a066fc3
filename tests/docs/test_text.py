"""The manual's links and inline commands lead somewhere, and each `--help` is short and usable."""

import contextlib
import functools
import io
import re
import shlex

import pytest

from npuvet.cli.app import COMMANDS, FRONT_ENDS
from tests.docs import shell
from tests.docs.pages import PAGES, blocks, prose

NAMES = ["", *COMMANDS, "compat", *(f"compat {name.replace('_', '-')}" for name in FRONT_ENDS)]
TWO_SCREENS = 60
OF_OTHER_PROGRAMS = {"--in", *(f"--npuvet-{x}" for x in ("target", "on", "baseline", "precision"))}


@functools.cache
def help_of(name, flag="--help"):
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as text:
        patch.setenv("COLUMNS", "80")
        assert shell.npuvet(*name.split(), flag) == 0
    return text.getvalue()


def options_of(name):
    """Each long option, and what stands for its value."""
    text = help_of(name, "--help-all") if "--help-all" in help_of(name) else help_of(name)
    found = re.findall(r"^  (?:-\w, )?((?:--[\w-]+(?:, )?)+) ?(\S*)", text, re.MULTILINE)
    return {option: value for options, value in found for option in options.split(", ")}


def require_known(command):
    words = shlex.split(command.partition("npuvet ")[2])
    name = " ".join(words[: 1 + (words[0] == "compat")])
    if name.isupper() or name.endswith("NAME"):
        return
    assert name in NAMES, command
    named = {word.partition("=")[0] for word in words if word.startswith("--")}
    assert named <= options_of(name).keys(), command


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        file = page.parent / name if name else page
        if not file.exists() or (anchor and anchor not in anchors(file)):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_options_in_prose_exist(page):
    known = OF_OTHER_PROGRAMS.union(*map(options_of, NAMES))
    for code in re.findall(r"`([^`]+)`", prose(page)):
        if code.startswith("npuvet "):
            require_known(code)
        elif code.startswith("--"):
            assert re.match(r"[\w-]+", code)[0] in known


def test_no_command_stands_in_a_block_that_is_not_run():
    command = re.compile(r"^\W*(?:\w+=\S+ )*(?:\S*/)?(?:npuvet|python|pip) [\w-]", re.MULTILINE)
    others = [block for block in blocks() if block.language not in ("sh", "python", "toml")]
    assert [str(block) for block in others if block.language or command.search(block.text)] == []


@pytest.mark.parametrize("name", NAMES)
def test_help_fits_two_screens_and_has_an_example(name):
    lines = help_of(name).splitlines()
    assert len(lines) <= TWO_SCREENS
    assert max(map(len, lines)) <= 80
    assert not any(re.search(r"[a-z]\.\.\.$", line) for line in lines), "a summary is cut short"
    (example,) = re.findall(r"Example:\s+(.*)\n\n", help_of(name))
    assert f"npuvet {name}" in example
    require_known(example)
    assert options_of(name).keys() <= set(re.findall(r"--[\w-]+", help_of(name)))


def test_an_option_takes_the_same_kind_of_value_everywhere():
    kinds = {}
    for name in NAMES:
        for option, value in options_of(name).items():
            kinds.setdefault(option, set()).add(value)
    assert {option: values for option, values in kinds.items() if len(values) > 1} == {
        "--baseline": {"PATH", "DIR"},  # a fails file holds no times for `bench`
        "--out": {"DIR", "FILE"},  # `report` writes one page
        "--threads": {"N", "N[,N...]"},  # `bench` tries several
    }
