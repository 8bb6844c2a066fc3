"""`npuvet compat teflon`: the command line of Mesa's `test_teflon`."""

import contextlib
import os
import signal
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from npuvet.cli import options
from npuvet.cli.compat import gtest
from npuvet.cli.groups import OptionGroup
from npuvet.errors import NpuvetError
from npuvet.printable import printable

_TOLERANCES = {"old": 8, "new": 6}
# Far past gtest-runner's own limit, so that it is the one to call a hang a Timeout.
_TIMEOUT = 600.0
# What a script may pass to any GoogleTest program, and that changes no result.
_COSMETIC = ("--gtest_color", "--gtest_print_time", "--gtest_brief", "--gtest_print_utf8")
_CRASH = 128 + signal.SIGABRT
_GENERATE = "generate_model INPUT KERNEL IN OUT STRIDE SAME SIGNED DEPTHWISE SEED"


def teflon(
    context: typer.Context,
    *,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="COMMAND", help="As above. With none, run the tests."),
    ] = None,
    list_tests: Annotated[bool, typer.Option("--gtest_list_tests", help="List the tests.")] = False,
    names: Annotated[
        str,
        typer.Option("--gtest_filter", envvar="GTEST_FILTER", metavar="A:B-C", help="Which tests."),
    ] = "*",
    target: Annotated[
        str | None, options.target_option("What to test, if not TEFLON_TEST_DELEGATE.")
    ] = None,
    tolerance: options.Tolerance = _TOLERANCES["old"],
    mesa: Annotated[
        str,
        typer.Option(metavar="AGE", help="old, or new: present Mesa's names, and tolerance 6."),
    ] = "old",
    where: Annotated[options.Where, OptionGroup(options.Where, timeout=_TIMEOUT)],
) -> None:
    """Stand in for Mesa's test_teflon.

    It works by hand or under gtest-runner, and reads TEFLON_TEST_DELEGATE, TEFLON_TEST_DATA,
    TEFLON_DUMP_OUTPUT and TEFLON_ENABLE_CACHE. Its commands are:

    \b
      run_model FILE
      generate_model INPUT KERNEL IN OUT STRIDE SAME SIGNED DEPTHWISE SEED

    \b
    Example:
      TEFLON_TEST_DELEGATE=libteflon.so npuvet compat teflon
    """
    from npuvet.errors import DeviceLostError
    from npuvet.jobs.compat import teflon as job
    from npuvet.judge.verdict import UNTESTED, Verdict
    from npuvet.link.device import Connection
    from npuvet.link.lab import sole_site
    from npuvet.link.spec import TargetSpec

    is_new = options.is_new_mesa(mesa)
    source = context.get_parameter_source("tolerance")
    if is_new and source and source.name == "DEFAULT":
        tolerance = _TOLERANCES["new"]
    words = [word for word in words or () if not word.startswith(_COSMETIC)]
    if words[:1] == ["run_model"]:
        if len(words) != 2:
            raise NpuvetError("it takes one file: run_model FILE")
        models = {"Models.Op/run_model": Path(words[1])}
        chosen = list(models)
    elif words:
        job.generate_model(*_model_arguments(words))
        return
    else:
        models = job.models(os.environ.get("TEFLON_TEST_DATA"), is_new=is_new)
        every = [*(() if is_new else job.test_names()), *models]
        chosen = list(filter(gtest.name_filter(names), every))
    if list_tests:
        sys.stdout.writelines(f"{line}\n" for line in gtest.listing(chosen))
        return
    if not chosen:
        raise NpuvetError(f"no test matches {names[:200]!r}. --gtest_list_tests prints the names.")

    library = os.environ.get("TEFLON_TEST_DELEGATE", "")
    if not target and not library:
        raise NpuvetError("set TEFLON_TEST_DELEGATE to the delegate's library, or give --target.")

    counts = Counter[Verdict]()
    spec = TargetSpec.for_cases(target) if target else TargetSpec("delegate", (("path", library),))
    tester = job.Tester(
        Connection(spec, sole_site(where.python, where.lab), where.timeout),
        tolerance=tolerance,
        cache="TEFLON_ENABLE_CACHE" in os.environ,
        dump=os.environ.get("TEFLON_DUMP_OUTPUT", "").strip().lower() not in ("", "0", "false"),
    )
    with contextlib.closing(tester):
        for name in chosen:
            print(gtest.opening(name), flush=True)
            try:
                result = tester.test_model(models[name]) if name in models else tester.test(name)
            except DeviceLostError as error:
                print(f"npuvet: {printable(error.finding.splitlines()[0])}", file=sys.stderr)
                sys.exit(_CRASH)
            counts[result.verdict] += 1
            # All other text goes to stderr, where no word in brackets can close a test.
            if result.verdict is not Verdict.PASS or name in models:
                print(printable(f"{result.diagnosis}\n{result.log}".strip()), file=sys.stderr)
            if result.verdict is Verdict.CRASH:
                # Left open, it is a Crash to gtest-runner, as the fails files have it.
                sys.exit(_CRASH)
            word = "SKIPPED" if result.verdict in UNTESTED else "FAILED"
            word = "OK" if result.verdict is Verdict.PASS else word
            print(gtest.closing(word, name, result.seconds), flush=True)

    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()), file=sys.stderr)
    if counts[Verdict.UNSUPPORTED] and set(counts) <= set(UNTESTED):
        print("npuvet: nothing was tested, since the device ran no case itself.", file=sys.stderr)
        sys.exit(1)  # any higher status is a crash to gtest-runner
    sys.exit(1 if counts[Verdict.FAIL] or counts[Verdict.TIMEOUT] else 0)


def _model_arguments(words: list[str]) -> list[int]:
    command, *numbers = words
    if command != "generate_model":
        raise NpuvetError(f"{command!r} is not an argument of test_teflon that npuvet takes.")
    if len(numbers) != 9 or not all(word.isdecimal() and len(word) < 10 for word in numbers):
        raise NpuvetError(f"it takes nine whole numbers: {_GENERATE}")
    return [int(word) for word in numbers]
