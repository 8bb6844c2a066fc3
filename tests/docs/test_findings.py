"""The commands of the findings run. Whether each still fails hangs on the CPU and the versions."""

import re
from pathlib import Path

import pytest

from tests.docs.pages import blocks
from tests.docs.shell import expanded, npuvet
from tests.programs import journal

FINDINGS = Path(__file__).parents[2] / "docs/findings.md"


def cases_by_target():
    found = {}
    lines = [x for block in blocks("sh") if block.page == "findings.md" for x in block.commands]
    for line in (*lines, *re.findall(r"\| `(npuvet ops .*?)` \|", FINDINGS.read_text())):
        line, _, core = line.partition(" --emulate ")
        program, command, *ids, option, target = expanded(line)
        assert (program, command, option) == ("npuvet", "ops", "--target"), line
        found.setdefault(f"{target} {core}".strip(), []).extend(ids)
    return found


CASES = cases_by_target()
RAN = ("pass", "fail", "crash")
REFUSED = set(re.findall(r"\| Refused: .* \| `npuvet ops (\S+)", FINDINGS.read_text()))


@pytest.mark.full(but=["litert-cpu"])
@pytest.mark.parametrize("target", CASES)
def test_the_device_runs_each_case(target, request):
    name, _, core = target.partition(" ")
    if name == "litert-gpu":
        request.getfixturevalue("lavapipe")
    where = ["--python", request.getfixturevalue("tool_chain")(name)]
    if core:
        where = ["--emulate", core] * bool(request.getfixturevalue("emulator"))
    how = ["--jobs", "1", "--pack", "1", "--shrink", "0", "--out", "run"]
    npuvet("ops", *CASES[target], "-t", name, *where, *how)
    results = journal(Path("run"))
    not_run = {x["case"]: x["verdict"] for x in results if x["verdict"] not in RAN}
    assert len(results) == len(set(CASES[target]))
    assert not_run == dict.fromkeys(REFUSED & not_run.keys(), "unsupported")
