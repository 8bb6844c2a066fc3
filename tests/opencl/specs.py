"""Writes specs for the tests' kernels, and tries one case of a spec."""

import json
from pathlib import Path

from npuvet import Criteria
from npuvet.link.spec import TargetSpec
from npuvet.runner.config import RunConfig
from npuvet.runner.diagnoser import Diagnoser
from npuvet.runner.trial import CaseTrial
from npuvet.suites.catalog import find_case

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
DENSE = """\
format = 1
source = {source}
op = "fully_connected"
case = {{ input = ["M", "K"], units = "N" }}

[[kernel]]
name = "{name}"
global = ["M", "N"]
local = ["M", 1]
args = {{ x = "input", w = "weights", bias = "bias", y = "output", N = "N", K = "K" }}
"""


def written(folder, text, *changes):
    """Each change is a text that the spec has, and what replaces it."""
    for old, new in changes:
        assert old in text
        text = text.replace(old, new, 1)
    path = folder / "spec.toml"
    path.write_text(text)
    return path


def faulty(folder, name, *changes):
    source = json.dumps(str(HERE / "faulty.cl"))
    return written(folder, DENSE.format(source=source, name=name), *changes)


def shape(m, k, n, more=""):
    return f"fully_connected/float32/input={m}x{k}/units={n}{more}"


def config_of(spec, **criteria):
    target = f"opencl:spec={spec}" if spec else "opencl"
    return RunConfig.for_cases(TargetSpec.parse(target), Criteria(**criteria))


def tried(device, spec, case, **criteria):
    """The result, with its diagnosis. With no spec, of npuvet's own kernels."""
    trial = CaseTrial(find_case(case), config_of(spec, **criteria))
    result = trial.attempt(device)
    trial.require_sound_spec()
    return Diagnoser().annotated(trial, result)
