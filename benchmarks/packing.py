"""Times a sample of `quick` on IREE with and without packing, and compares every verdict."""

import argparse
import sys

from npuvet import Lab, Selection, run_ops

GOAL = 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="iree")
    parser.add_argument("-k", dest="pattern", default="^(?!graph/)")
    parser.add_argument("--every", type=int, default=80, help="it takes one case in so many")
    given = parser.parse_args()
    selection = Selection(pattern=given.pattern, shard=(1, given.every))
    how = {"target": given.target, "lab": Lab(compile_cache_megabytes=0), "jobs": 1, "shrink": 0}
    alone, packed = (run_ops(selection, pack=size, **how) for size in (1, None))
    for title, run in (("alone", alone), ("packed", packed)):
        counts = {verdict.value: count for verdict, count in run.counts.items() if count}
        print(f"{title}: {len(run.results) / run.seconds:.2f} cases a second, {counts}")
    print(f"ratio {alone.seconds / packed.seconds:.2f}; the goal is at least {GOAL}")
    first, second = ({x.case: x.verdict for x in run.results} for run in (alone, packed))
    for case in (differing := [case for case in first if first[case] is not second[case]]):
        print(f"{case}: {first[case]} alone, and {second[case]} packed")
    print(f"{len(differing)} of {len(first)} verdicts differ")
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
