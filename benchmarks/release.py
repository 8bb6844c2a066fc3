"""Runs a suite at another revision and here, by turns, and compares verdicts and speed."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.revision import checked_out, parser_for, python_of

TARGETS = ("xnnpack", "litert-cpu", "onnxruntime")
_SHOWN = 20


def run_suite(python, target, options):
    """Its seconds, and each id's verdict. Shrinking would add a fixed time to both sides."""
    with tempfile.TemporaryDirectory() as out:
        command = [python, "-m", "npuvet", "ops", "-t", target, "--shrink", "0"]
        command += ["--suite", options.suite, "-k", options.pattern]
        started = time.perf_counter()
        done = subprocess.run([*command, "--out", out], capture_output=True, text=True)
        seconds = time.perf_counter() - started
        summary = Path(out, "summary.json")
        if done.returncode not in (0, 1) or json.loads(summary.read_text())["stopped"]:
            sys.exit(f"{done.stdout}{done.stderr}\n{python} did not finish on {target}.")
        results = map(json.loads, Path(out, "results.jsonl").read_text().splitlines())
        return seconds, {result["case"]: result["verdict"] for result in results}


def differences(theirs, ours):
    """An id that is gone is one too. One that only this checkout has is not."""
    pairs = ((case, old, ours.get(case, "absent")) for case, old in theirs.items())
    return {f"{case}: {old} then, {new} now" for case, old, new in pairs if old != new}


def compare_on(target, python, options):
    """Whether each verdict was the same in every round."""
    times, different = [], set()
    for number in range(options.rounds):
        sides = (python, sys.executable)
        runs = {x: run_suite(x, target, options) for x in sides[:: -1 if number % 2 else 1]}
        (old_seconds, old), (new_seconds, new) = (runs[side] for side in sides)
        times.append((new_seconds, old_seconds))
        different |= differences(old, new)
    now, then = map(statistics.median, zip(*times, strict=True))
    ratios = [len(new) / a / (len(old) / b) for a, b in times]
    print(
        f"{target}: {len(new):,} ids in {now:.1f} s here, {len(old):,} in {then:.1f} s at "
        f"{options.revision}, {statistics.median(ratios):.2f} times as many a second "
        f"({min(ratios):.2f} to {max(ratios):.2f}); {len(different):,} verdicts differ",
        *sorted(different)[:_SHOWN],
        sep="\n  ",
        flush=True,
    )
    return not different


def main():
    parser = parser_for("release", __doc__)
    parser.add_argument("targets", nargs="*", default=TARGETS, help=", ".join(TARGETS))
    parser.add_argument("--suite", default="quick", help="quick, or teflon for Mesa's grid")
    parser.add_argument("-k", dest="pattern", default=".", help="only the ids that have a match")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side on a target: 3")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds takes a number from 1 up.")
    with checked_out(options.revision) as other:
        agreed = [compare_on(target, python_of(other), options) for target in options.targets]
    sys.exit(0 if all(agreed) else 1)


if __name__ == "__main__":
    main()
