"""Times samples of `quick` on IREE with and without packing, and compares every verdict."""

import sys

from npuvet import Lab, Selection, run_ops

GOAL = 10
SAMPLES = {
    "every op": Selection(pattern="^(?!graph/)", shard=(1, 80)),
    "the cheapest code": Selection(pattern="^add/float32/(?!.*opset)", shard=(1, 4)),
}


def differing(selection):
    how = {"target": "iree", "lab": Lab(compile_cache_megabytes=0), "jobs": 1, "shrink": 0}
    alone, packed = (run_ops(selection, pack=size, **how) for size in (1, None))
    for title, run in (("alone", alone), ("packed", packed)):
        counts = {verdict.value: count for verdict, count in run.counts.items() if count}
        print(f"  {title}: {len(run.results) / run.seconds:.2f} cases a second, {counts}")
    print(f"  ratio {alone.seconds / packed.seconds:.2f}; the goal is at least {GOAL}")
    first, second = ({x.case: x.verdict for x in run.results} for run in (alone, packed))
    return [f"{x}: {first[x]} alone, {second[x]} packed" for x in first if first[x] != second[x]]


def main():
    found = []
    for title, selection in SAMPLES.items():
        print(title, flush=True)
        found += differing(selection)
    print(*found, f"{len(found)} verdicts differ", sep="\n")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
