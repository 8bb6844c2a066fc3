"""Runs cases on the stand-in SDK, and reads what it was asked to do."""

from pathlib import Path

import npuvet
from tests.programs import dense

SDK = Path(__file__).with_name("sdk.py")


def sdk(**options):
    pairs = (f"{key}={value}" for key, value in {"log": "log", **options}.items())
    return f"{SDK}:{','.join(pairs)}"


def run(units, target, **how):
    how = {"jobs": 1, "shrink": 0, **how}
    criteria = how.pop("criteria", None)
    selection = npuvet.Selection(ids=list(map(dense, units)))
    return npuvet.run_ops(selection, criteria, target=target, **how)


def by_units(run):
    """The results of the cases themselves."""
    return {int(x.case.rpartition("=")[2]): x for x in run.results if x.op != "packed"}


def logged(word):
    """The units of each model, since the last call."""
    lines = [line.split() for line in Path("log.txt").read_text().splitlines()]
    Path("log.txt").write_text("")
    return [list(map(int, units)) for first, *units in lines if first == word]
