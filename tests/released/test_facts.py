"""The check of the released interface lets additions through, and stops all that breaks a user."""

import sys
import types

import pytest
import typer

from tests.released import facts

PACKAGE = """
import enum, functools
from dataclasses import dataclass, field

__all__ = ["Error", "Colour", "Run", "run"]

class Error(ValueError): ...

class Colour(str, enum.Enum):
    RED = "red"
    BLUE = "blue"

    @property
    def is_warm(self): ...

@dataclass(kw_only=True)
class Heat:
    rows: int

@dataclass
class Run:
    name: str
    heats: list[Heat] | None = None
    tags: dict = field(default_factory=dict)
    # more fields

    @property
    def ok(self) -> bool: ...

    def tell(self, short=True): ...

def run(first, second=1, *, third=60.0) -> Run: ...
"""

COMMANDS = """
from typing import Annotated
import typer

app = typer.Typer(add_completion=False)

@app.command(hidden=True)
def secret(): ...

@app.command()
def ops(
    model: str,
    other: Annotated[str, typer.Argument()] = "",
    jobs: Annotated[int, typer.Option("--jobs", "-j", envvar="JOBS")] = 1,
    on: list[str] | None = None,
    limit: float = 2,
    fast: Annotated[bool, typer.Option("--fast")] = False,
): ...
"""


def facts_of(text, monkeypatch):
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    exec(text, vars(module))
    if hasattr(module, "app"):
        return facts.of_command("example", typer.main.get_command(module.app))
    return facts.of_package(module, ["Error", "Colour", "Run", "run"])


def broken_by(old, new, monkeypatch):
    (text,) = (each for each in (PACKAGE, COMMANDS) if old in each)
    return facts.broken(facts_of(text, monkeypatch), facts_of(text.replace(old, new), monkeypatch))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("third=60.0", "third=60, fourth=None"),
        ("second=1, *,", "second=1,"),
        ("(first,", "(first=0,"),
        ("# more fields", "more: int = 0"),
        ("Heat", "HeatMap"),
        ('"run"]', '"run", "Heat"]'),
        ("@property", "@functools.cached_property"),
        ("@property\n    def is_warm(self): ...", "def __init__(self, _): self.is_warm = True"),
        ('RED = "red"', 'RED = "red"; GREEN = "green"'),
        ("Error(ValueError)", "Error(ValueError, KeyError)"),
        ("limit: float = 2,", "limit: float = 2, seed: int = 0,"),
        ('"--fast"', '"--fast", "-f"'),
        ("Annotated[int,", "Annotated[float,"),
        ("def secret(): ...", "def secret(): ...\n@app.command()\ndef fuzz(model: str): ..."),
    ],
)
def test_an_addition_passes(old, new, monkeypatch):
    assert broken_by(old, new, monkeypatch) == []


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        (', "run"]', "]", "run: is exported"),
        ("second=1", "other=1", "takes second"),
        ("(first, second=1,", "(second, first=1,", "first in place 1"),
        ("second=1, *,", "*, second=1,", "second in place 2"),
        ("second=1,", "second=1, /,", "second by keyword"),
        ("third=60.0", "third=30.0", "third defaults to 60"),
        ("third=60.0", "third=60.0, fourth", "requires fourth"),
        ("-> Run", "-> None", "holds Run"),
        ("name: str", "size: int\n    name: str", "requires size"),
        ("factory=dict", "factory=list", "tags defaults to {}"),
        ("rows: int", "lines: int", "Run.heats.rows"),
        ("@property", "", "Run.ok: can be read"),
        ("short=True", "short", "requires short"),
        ('"blue"', '"navy"', "Colour.BLUE"),
        ("(str, enum.Enum)", "(enum.Enum)", "derives from str"),
        ("Error(ValueError)", "Error(Exception)", "derives from ValueError"),
        ("def secret", "def other", "secret: is a command"),
        (', "-j"', "", "ops -j"),
        ('"JOBS"', '"CORES"', "reads JOBS"),
        ("] = 1,", "] = 2,", "defaults to 1"),
        ("on: list[str]", "on: str", "can be repeated"),
        ("limit: float", "limit: int", "takes fractions"),
        ("Annotated[bool,", "Annotated[str,", "is a switch"),
        ("model: str,", "model: str, seed: Annotated[int, typer.Option()],", "requires --seed"),
        ('other: Annotated[str, typer.Argument()] = ""', "other: str", "requires argument 2"),
    ],
)
def test_a_change_that_breaks_a_user_is_named(old, new, named, monkeypatch):
    assert any(named in line for line in broken_by(old, new, monkeypatch))


def test_json_may_gain_keys_but_neither_lose_one_nor_change_a_verdict():
    def broken(record):
        released = {"seconds": 1, "results": [{"verdict": "pass", "log": ""}]}
        return facts.broken(facts.of_json("ops", released), facts.of_json("ops", record))

    assert broken({"seconds": 2, "more": 0, "results": [{"verdict": "pass", "log": "x"}]}) == []
    assert broken({"results": [{"verdict": "fail"}]}) == [
        "no longer: ops: has results[].log",
        "no longer: ops: has seconds",
        "no longer: ops: results[].verdict is 'pass'",
    ]


def test_a_target_may_gain_an_option_but_neither_lose_nor_require_one():
    def of_usage(usage):
        return facts.of_targets([{"name": "npu", "usage": usage, "formats": ["onnx"]}])

    released = of_usage("npu[:core=CORE]")
    assert facts.broken(released, of_usage("npu[:core=CORE,mode=MODE]")) == []
    assert facts.broken(released, of_usage("npu:path=PATH")) == [
        "new: npu: requires path=",
        "no longer: npu: takes core=",
    ]
