"""npuvet under pytest: a device that stays open, and a test for each case or model.

pytest imports this in every project, so it loads nothing else of npuvet until a test asks for that.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

import npuvet

_SETTINGS = {
    "target": "What to test, as `npuvet --target` has it. With none, a CPU runtime.",
    "on": "The board, as ssh://HOST.",
    "baseline": "Known results, which become xfails: an earlier --out, or a fails file.",
    "precision": "Judge floats as fp32, fp16, bf16 or tf32.",
}
_PROPERTY, _TARGET = "npuvet_verdict", "npuvet_target"
_UNTESTED = ("unsupported", "skip")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("npuvet")
    for name, text in _SETTINGS.items():
        group.addoption(f"--npuvet-{name}", metavar=name.upper(), help=text)
        parser.addini(f"npuvet_{name}", text)


def pytest_configure(config: pytest.Config) -> None:
    cases = "npuvet_cases(*ids, pattern, suite, shard, seed): a test for each, as `case`"
    config.addinivalue_line("markers", cases)
    config.addinivalue_line("markers", "npuvet_models(*paths): a test for each, as `model`")
    config.pluginmanager.register(_Verdicts())


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if any(map(metafunc.definition.get_closest_marker, ("npuvet_cases", "npuvet_models"))):
        from npuvet.printable import printable

        try:
            _parametrize(metafunc)
        except npuvet.NpuvetError as error:
            raise pytest.Collector.CollectError(printable(f"npuvet: {error}")) from None


def _parametrize(metafunc: pytest.Metafunc) -> None:
    node, target = metafunc.definition, _setting(metafunc.config, "target")
    if mark := node.get_closest_marker("npuvet_cases"):
        cases = npuvet.list_cases(npuvet.Selection(ids=mark.args, **mark.kwargs), target=target)
        metafunc.parametrize("case", cases, ids=cases)
    if mark := node.get_closest_marker("npuvet_models"):
        from npuvet.jobs.models import Opener, find_models
        from npuvet.link.site import TIMEOUT, Site

        paths = [Path(node.path.parent, path) for path in mark.args]
        models = find_models(paths, Opener(target, None, Site(), TIMEOUT))
        metafunc.parametrize("model", list(models.values()), ids=list(models))


def _setting(config: pytest.Config, name: str) -> str | None:
    """A path in the settings' file starts from that file."""
    typed, saved = config.getoption(f"npuvet_{name}"), config.getini(f"npuvet_{name}")
    is_path = name == "baseline" or saved.partition(":")[0].lower().endswith(".py")
    if saved and is_path and not saved.startswith("~"):
        saved = os.path.join(config.inipath.parent if config.inipath else config.rootpath, saved)
    setting: str | None = typed or saved or None
    return setting


@pytest.fixture(scope="session")
def npuvet_target(pytestconfig: pytest.Config) -> Any:
    """What npuvet tests. Override it with any target, such as a function or a class."""
    return _setting(pytestconfig, "target")


@pytest.fixture(scope="session")
def npuvet_criteria(pytestconfig: pytest.Config) -> npuvet.Criteria:
    """What npuvet holds the target to."""
    precision = _setting(pytestconfig, "precision") or npuvet.Criteria.precision
    return npuvet.Criteria(baseline=_setting(pytestconfig, "baseline"), precision=precision)


@pytest.fixture(scope="session")
def npuvet_lab(pytestconfig: pytest.Config) -> npuvet.Lab:
    """Where npuvet runs the target. Under xdist, the workers share out several boards."""
    boards = (_setting(pytestconfig, "on") or "").replace(",", " ").split()
    worker = int(getattr(pytestconfig, "workerinput", {}).get("workerid", "gw0")[2:])
    return npuvet.Lab(on=boards[worker % max(len(boards), 1) :][:1])


@pytest.fixture(scope="session")
def _npuvet_runners() -> Iterator[dict[str, Any]]:
    kept: dict[str, Any] = {}
    yield kept
    if kept:
        kept["runner"].close()


@pytest.fixture
def npuvet_device(
    request: pytest.FixtureRequest,
    npuvet_target: Any,
    npuvet_criteria: npuvet.Criteria,
    npuvet_lab: npuvet.Lab,
    _npuvet_runners: dict[str, Any],
) -> Device:
    """The target under test. It stays open from test to test, while those three stay the same."""
    return Device(request.node, (npuvet_target, npuvet_criteria, npuvet_lab), _npuvet_runners)


class Device:
    def __init__(
        self, test: pytest.Item, terms: tuple[Any, Any, Any], kept: dict[str, Any]
    ) -> None:
        self._test, self._terms, self._kept = test, terms, kept

    def test_case(self, case: str) -> npuvet.Result:
        """Ends the test as the case's verdict says, unless that is a pass."""
        target, criteria, lab = self._terms
        if self._kept.get("terms") != self._terms:
            self._release()
            runner = npuvet.open_runner(target, criteria, lab=lab)
            self._kept |= {"terms": self._terms, "runner": runner}
        result: npuvet.Result = self._kept["runner"].run(case)
        self._test.user_properties.append((_TARGET, str(self._kept["runner"].target)))
        said = "\n".join([f"{result.verdict}: {result.diagnosis}", *result.log.splitlines()[-6:]])
        self._conclude(result.verdict, said, is_news=result.unexpected)
        return result

    def test_model(self, model: Any, inputs: Any = None, **options: Any) -> npuvet.Check:
        """The same for a model. It takes what `check_models` does."""
        target, criteria, lab = self._terms
        self._release()  # a device may be open to only one process
        check = npuvet.check_models(model, inputs, criteria, target=target, lab=lab, **options)
        self._test.user_properties.append((_TARGET, check.target))
        for each in sorted(check.models, key=lambda x: (x.verdict in _UNTESTED, x.ok)):
            said = repr(each)
            try:
                (check if check.exit_status == 1 else each).raise_for_verdict()
            except npuvet.VerdictError as error:
                said = str(error)
            self._conclude(each.verdict, said, is_news=check.exit_status == 1)
        return check

    def _release(self) -> None:
        if self._kept:
            self._kept["runner"].close()

    def _conclude(self, verdict: npuvet.Verdict, said: str, *, is_news: bool) -> None:
        from npuvet.printable import printable

        __tracebackhide__ = True
        self._test.user_properties.append((_PROPERTY, verdict.value))
        if is_news:
            pytest.fail(printable(said), pytrace=False)
        if verdict in _UNTESTED:
            pytest.skip(printable(said))
        if verdict is not npuvet.Verdict.PASS:
            pytest.xfail(printable(said))


class _Verdicts:
    """A device that left everything to the CPU would otherwise only be skipped, and pass."""

    def __init__(self) -> None:
        self._seen: set[object] = set()
        self._targets: set[str] = set()

    @property
    def _is_untested(self) -> bool:
        return bool(self._seen) and self._seen <= set(_UNTESTED)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._seen.update(value for name, value in report.user_properties if name == _PROPERTY)
        self._targets.update(str(x) for name, x in report.user_properties if name == _TARGET)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        is_worker = hasattr(session.config, "workerinput")
        if self._is_untested and session.exitstatus == pytest.ExitCode.OK and not is_worker:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._targets:
            from npuvet.printable import printable

            terminalreporter.write_line(
                printable(f"npuvet tested {', '.join(sorted(self._targets))}.")
            )
        if self._is_untested:
            terminalreporter.write_line("npuvet: FAILED, since the device ran nothing.", red=True)
