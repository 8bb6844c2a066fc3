"""Plants faults in one op of a real model, and counts those that `check` catches.

A fault counts if, in its op alone and on the model's own activations, it makes an error of ten
times the op's allowance, or one rounding of a typical value if that is more. The goal is
to catch 98% of those.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.power_models import SUBJECTS, MissingError
from tests.planting.device import COUNTS_FROM, Sweep
from tests.planting.faults import chosen
from tests.planting.sites import MODES


def share(sweep, faults):
    caught = sum(fault in sweep.caught for fault in faults)
    return f"{caught} of {len(faults)}" + (f" ({caught / len(faults):.1%})" if faults else "")


def measure(name, subject, count, seed):
    """Tells whether the sound device passed."""
    started, sweep = time.monotonic(), Sweep(subject, chosen(subject.sites, count, seed))
    sound = sweep.run(seed)
    counted = list(filter(sweep.counts, sweep.faults))
    smaller = [x for x in sweep.faults if x in sweep.strains and not sweep.counts(x)]
    checking = time.monotonic() - started - sweep.seconds
    print(f"{name}: caught {share(sweep, counted)}")
    print(f"  {checking:.0f} s for the check, and {sweep.seconds:.0f} s for the faults")
    print(f"  the sound device, {subject.target} at {subject.precision}: {sound.verdict}")
    for mode in MODES:
        if faults := [fault for fault in counted if fault.trigger.mode == mode]:
            print(f"  {mode}: {share(sweep, faults)}")
    over = [fault for fault in smaller if sweep.sizes[fault] > 1]
    within = [fault for fault in smaller if fault not in over]
    print(f"  not counted, of 1 to 10 allowances: {share(sweep, over)}")
    print(f"  not counted, within the allowance: {share(sweep, within)}")
    strict = [fault for fault, strain in sweep.strains.items() if strain >= COUNTS_FROM]
    print(f"  if an allowance may be less than a rounding: {share(sweep, strict)}")
    for fault in sorted(sweep.faults, key=lambda fault: fault.site.operation.index):
        if fault not in sweep.strains:
            print(f"  not measured: {fault}")
        elif sweep.counts(fault) and fault not in sweep.caught:
            print(f"  missed: {fault}; {sweep.sizes[fault]:.3g} allowances")
    sys.stdout.flush()
    return sound.verdict == "pass"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.power", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(SUBJECTS))
    parser.add_argument("--faults", type=int, default=400, help="how many, for each model")
    parser.add_argument("--seed", type=int, default=0, help="of the faults and of the inputs")
    given = parser.parse_args()
    if unknown := set(given.names) - set(SUBJECTS):
        parser.error(f"there is no model {min(unknown)!r}. Choose from {', '.join(SUBJECTS)}.")
    alarms = []
    for name in given.names or SUBJECTS:
        with tempfile.TemporaryDirectory() as folder:
            try:
                subject = SUBJECTS[name](Path(folder))
            except MissingError as error:
                print(f"{name}: left out, since {error}.")
                continue
            if not measure(name, subject, given.faults, given.seed):
                alarms.append(name)
    if alarms:
        sys.exit(f"The sound device did not pass on {', '.join(alarms)}.")


if __name__ == "__main__":
    main()
