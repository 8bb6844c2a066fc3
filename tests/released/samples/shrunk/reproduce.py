"""Runs the model beside this file, and exits 1 if any output is outside its allowed range.

The range is the exact result, widened by what sound rounding can do. reproducer.json says on what
the failure was seen. Override one of its options with an argument such as path=libdriver.so.
"""

import json
import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
CASE = json.loads((HERE / "case.json").read_text())
SEEN = json.loads((HERE / "reproducer.json").read_text())
OPTIONS = {**SEEN["options"], **dict(word.split("=", 1) for word in sys.argv[1:])}


def load(path):
    import runpy

    plugin = runpy.run_path(str(HERE / "target.py"))
    plugin.get("start", dict)(OPTIONS)
    run = plugin["Model"](Path(path).read_bytes(), OPTIONS).run
    return lambda inputs: [np.asarray(output) for output in run(inputs)]


run, wrong = load(str(next(HERE.glob("model.*")))), 0
for number in range(1, CASE["runs"] + 1):
    inputs, expected = (np.load(HERE / f"{kind}-{number}.npz") for kind in ("inputs", "expected"))
    for name, actual in zip(CASE["outputs"], run([inputs[name] for name in CASE["inputs"]])):
        low, high, exact = (expected[f"{name}_{part}"] for part in ("low", "high", "exact"))
        if actual.shape != exact.shape:
            sys.exit(f"{name} has the shape {actual.shape}, and should have {exact.shape}")
        places = np.argwhere(~((low <= actual) & (actual <= high)))
        wrong += len(places)
        for at in map(tuple, places[:5].tolist()):
            print(f"run {number}: {name}{list(at)} is {actual[at]}, and should be {exact[at]:.9g}")
print(f"{wrong} values are wrong")
sys.exit(1 if wrong else 0)
