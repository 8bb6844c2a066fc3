"""One rule gives the verdict, whatever the command and the kind of model."""

import re

import numpy as np
import pytest

import npuvet
from npuvet import Criteria, Inputs, Reason, Reference, Schedule, Selection, Stress, Verdict
from npuvet.formats import reading
from npuvet.judge.comparators import Absent
from npuvet.judge.ruling import decide
from npuvet.outcome import Ending, Outcome
from tests import networks
from tests.docs.pages import ROOT
from tests.nbg import writer

CASE = "fully_connected/float32/input=1x8/units=5"
# It runs the source, whichever model it is given, and says of its placement what it is told.
PLUGIN = """
from ai_edge_litert.interpreter import Interpreter

FORMATS = ["tflite", "nbg"]

class Model:
    def __init__(self, content, options):
        self.options, self.runtime = options, Interpreter(model_path=options["source"])
        self.runtime.allocate_tensors()

    def placement(self):
        return {"all": (["A"], []), "part": (["A"], ["B"]), "none": ([], ["A", "B"])}[
            self.options["takes"]
        ]

    def run(self, inputs):
        self.runtime.set_tensor(self.runtime.get_input_details()[0]["index"], inputs[0])
        self.runtime.invoke()
        output = self.runtime.get_tensor(self.runtime.get_output_details()[0]["index"])
        return [output + float(self.options.get("off", 0))]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ruling")
    (folder / "target.py").write_text(PLUGIN)
    networks.of_case(folder, CASE).rename(folder / "m.tflite")
    source = reading.read(folder / "m.tflite")
    ports = (
        [writer.Port(dims=edge.shape[::-1], format=0, scheme=0) for edge in edges]
        for edges in (source.inputs, source.outputs)
    )
    (folder / "m.nb").write_bytes(writer.write(0x1000B, *ports))
    return folder


def target_of(folder, **options):
    pairs = (f"{key}={value}" for key, value in {"source": folder / "m.tflite", **options}.items())
    return f"{folder / 'target.py'}:{','.join(pairs)}"


def run(command, model, folder, criteria=None, **options):
    target = target_of(folder, **options)
    how = {"criteria": criteria}
    if model == "m.nb":
        how["reference"] = Reference(folder / "m.tflite")
    if command == "check":
        return npuvet.check_models([folder / model], target=target, **how)
    if command == "soak":
        stress = Stress(workers=1, runs=20)
        return npuvet.soak_models([folder / model], stress=stress, target=target, **how)
    schedule = Schedule(duration=0.05, warmup=0, workers=[1])
    return npuvet.bench_model(folder / model, schedule=schedule, targets=[target], **how)


@pytest.mark.parametrize(
    ("command", "model"),
    [("check", "m.nb"), ("check", "m.tflite"), ("soak", "m.nb"), ("bench", "m.tflite")],
)
@pytest.mark.parametrize(
    ("takes", "off", "no_fallback", "verdict", "reason", "status"),
    [
        ("all", 0, True, Verdict.PASS, None, 0),
        ("part", 0, False, Verdict.PASS, None, 0),
        ("part", 0, True, Verdict.UNSUPPORTED, Reason.FALLBACK, 1),
        ("part", 1, False, Verdict.FAIL, Reason.WRONG_VALUES, 1),
        ("none", 0, False, Verdict.UNSUPPORTED, Reason.FALLBACK, 2),
        ("none", 0, True, Verdict.UNSUPPORTED, Reason.FALLBACK, 1),
    ],
)
def test_every_command_rules_alike_on_a_whole_model(
    folder, command, model, takes, off, no_fallback, verdict, reason, status
):
    done = run(command, model, folder, Criteria(no_fallback=no_fallback), takes=takes, off=off)
    whole = done.results[-1]
    assert (whole.verdict, whole.reason, done.exit_status) == (verdict, reason, status)
    assert ("B fell back to the CPU" in whole.diagnosis) == (takes != "all")


@pytest.mark.parametrize("takes", ["part", "none"])
def test_saved_outputs_do_not_excuse_a_compiled_model_that_fell_back(folder, tmp_path, takes):
    np.save(tmp_path / "x.npy", np.arange(8, dtype=np.float32)[None])
    inputs = Inputs(files=[tmp_path / "x.npy"])
    np.savez(
        tmp_path / "y.npz",
        *npuvet.run_model(folder / "m.tflite", inputs).outputs[0].arrays.values(),
    )
    check = npuvet.check_models(
        [folder / "m.nb"],
        inputs,
        Criteria(no_fallback=True),
        expect=[tmp_path / "y.npz"],
        target=target_of(folder, takes=takes),
    )
    assert [(x.verdict, x.unexpected) for x in check.results] == [(Verdict.UNSUPPORTED, True)] * 2


def test_a_case_passes_only_if_the_device_ran_all_of_it(folder):
    target = target_of(folder, takes="part")
    (result,) = npuvet.run_ops(Selection(ids=[CASE]), target=target).results
    assert (result.verdict, result.reason) == (Verdict.UNSUPPORTED, Reason.FALLBACK)


@pytest.mark.parametrize(
    ("ending", "doubts_inputs", "verdict"),
    [
        (Ending.ERROR, True, Verdict.SKIP),
        (Ending.ERROR, False, Verdict.FAIL),
        (Ending.CRASH, True, Verdict.CRASH),
        (Ending.TIMEOUT, True, Verdict.TIMEOUT),
        (Ending.REFUSED, True, Verdict.UNSUPPORTED),
    ],
)
def test_only_an_error_is_excused_by_inputs_that_no_reference_took(ending, doubts_inputs, verdict):
    comparator = Absent(why="none", doubts_inputs=doubts_inputs)
    assert decide(Outcome(ending), comparator, no_fallback=False).verdict is verdict


@pytest.mark.parametrize("ending", [each for each in Ending if each is not Ending.DONE])
def test_a_trial_that_did_not_finish_is_never_a_pass(ending):
    outcome = Outcome(ending, on_device=["A"], runs=[[np.zeros(1)]])
    ruling = decide(outcome, Absent(why="none"), no_fallback=False)
    assert ruling.verdict is not Verdict.PASS
    assert ruling.reason.value == ending.value


def test_the_manual_explains_every_reason():
    table = (ROOT / "docs/files.md").read_text().partition("### Reasons")[2].partition("\n## ")[0]
    cells = [line.split("|")[1] for line in table.splitlines() if line.startswith("| `")]
    assert set(re.findall("`(.*?)`", "".join(cells))) == {reason.value for reason in Reason}


def test_a_forbidden_fallback_counts_even_if_nothing_can_judge_the_values():
    outcome = Outcome(on_device=["A"], fallen_back=["B"], runs=[[np.zeros(1)]])
    comparator = Absent(why="it has no source")
    assert decide(outcome, comparator, no_fallback=False).verdict is Verdict.SKIP
    ruling = decide(outcome, comparator, no_fallback=True)
    said = "B fell back to the CPU\nit has no source"
    assert (ruling.verdict, ruling.diagnosis) == (Verdict.UNSUPPORTED, said)
