"""`check` judges every signature of a TFLite file, and the other commands run its first graph."""

import json
import shlex

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import npuvet
from npuvet import Inputs, Verdict
from npuvet.formats import reading
from npuvet.jobs.check.entries import list_entries
from npuvet.jobs.models import Opener
from npuvet.link.site import Site
from tests import programs
from tests.networks import edited, schema
from tests.tflite_files import File

FEW = Inputs(count=4)


def dense(graph, x, weights):
    """Subgraphs that are given the same array share its buffer."""
    tensor, buffers = graph.constant(weights), graph.model.buffers
    data = buffers[-1].data.tobytes()
    same = (n for n, each in enumerate(buffers) if n and each.data.tobytes() == data)
    graph.table.tensors[tensor].buffer = next(same)
    options = schema.FullyConnectedOptionsT()
    return graph.op("FULLY_CONNECTED", [x, tensor, -1], [1, len(weights)], options=options)


@pytest.fixture
def path(tmp_path):
    """The signatures come in another order than their subgraphs, and so do their tensors."""
    file, weights = File(), np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
    encode, decode = file.subgraph(), file.subgraph()
    a, b = encode.input([1, 8]), encode.input([1, 8])
    difference = encode.op("SUB", [a, b], [1, 8], options=schema.SubOptionsT())
    product = encode.op("MUL", [a, b], [1, 8], options=schema.MulOptionsT())
    encode.gives(difference, product, dense(encode, a, weights))
    x = dense(decode, decode.input([1, 8]), weights)
    decode.gives(decode.op("ABS", [x], [1, 8]))
    decode.sign("de/code")
    encode.sign("encode")
    return file.save(tmp_path / "two.tflite")


def entries(path, inputs=FEW, expect=()):
    found = list_entries({path.name: path}, Opener(None, None, Site(), 9), inputs, expect)
    return {name: list(entry.read().left_out) for name, entry in found.items()}


@pytest.mark.full(but=["xnnpack"])
@pytest.mark.parametrize("target", ["xnnpack", "litert-gpu", "tflite-micro", "openvino"])
def test_each_signature_passes_under_ids_of_its_own(path, target, request):
    if target == "litert-gpu":
        request.getfixturevalue("lavapipe")
    first, second = npuvet.check_models([path], FEW, target=target).models
    assert [(x.case, x.verdict) for x in first.wholes + second.wholes] == [
        ("two.tflite/whole", "pass"),
        ("two.tflite:de%2Fcode/whole", "pass"),
    ]
    assert (first.ops[0].case, first.path) == ("two.tflite/0/SUB", str(path))
    assert [result.op for result in second.ops] == ["FULLY_CONNECTED", "ABS"]


@pytest.mark.full
def test_the_gpu_runs_the_first_subgraph_though_no_signature_names_it(path, lavapipe):
    edited(path, lambda model: model.signatureDefs.pop())
    models = npuvet.check_models([path], FEW, target="litert-gpu").models
    assert [model.wholes[0].verdict for model in models] == ["pass", "pass"]


def test_a_fault_in_a_later_signature_fails_and_can_be_repeated(tmp_path, delegate):
    file = File()
    first, second = file.subgraph(), file.subgraph()
    x = first.input([1, 8])
    first.gives(first.op("ADD", [x, x], [1, 8], options=schema.AddOptionsT())).sign("first")
    weights = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    second.gives(dense(second, second.input([1, 64]), weights)).sign("second")
    path, target = file.save(tmp_path / "two.tflite"), delegate(fault="dense_bf16_weights")
    done = programs.npuvet("check", path, "--target", target, "--out", tmp_path / "out")
    assert done.returncode == 1, done.stderr
    assert f"PASS {path}\n" in done.stdout
    assert f"FAIL {path}:second\n" in done.stdout
    command = shlex.split(done.stdout.partition("repeat: ")[2].splitlines()[0])
    assert programs.npuvet(*command[1:]).returncode == 1


def test_input_files_go_to_the_signatures_that_they_fit(path, tmp_path):
    x = np.ones((1, 8), np.float32)
    np.savez(one := tmp_path / "one.npz", g1t0=x)
    np.savez(two := tmp_path / "two.npz", g0t0=x, g0t1=x)
    np.savez(both := tmp_path / "both.npz", g0t0=x, g0t1=x, g1t0=x)
    np.savez(none := tmp_path / "none.npz", a=x, b=x)
    np.savez(saved := tmp_path / "saved.npz", x, x, x)
    assert entries(path) == entries(path, Inputs(files=[both]))
    assert entries(path) == {"two.tflite": [], "two.tflite:de%2Fcode": []}
    ((name, (left_out,)),) = entries(path, Inputs(files=[two])).items()
    assert (name, left_out.partition(" (")[0]) == ("two.tflite", "signature de/code")
    assert list(entries(path, Inputs(files=[one]))) == ["two.tflite:de%2Fcode"]
    assert list(entries(path, Inputs(files=[both]), [saved])) == ["two.tflite"]
    with pytest.raises(npuvet.NpuvetError, match="inputs are g0t0"):
        entries(path, Inputs(files=[none]))


def test_the_other_commands_take_the_first_subgraph_and_say_so(path, tmp_path):
    np.savez(given := tmp_path / "x.npz", *np.ones((2, 1, 8), np.float32))
    done = programs.npuvet("run", path, "--input", given, "--json")
    assert "not run: signature de/code" in done.stderr
    assert len(json.loads(done.stdout)["outputs"][0]["outputs"]) == 3
    assert len(npuvet.split_model(path, tmp_path / "split")) == 3
    said = programs.npuvet("inspect", path).stdout
    assert "signature   de/code: 1 FULLY_CONNECTED, 1 ABS\n  input     g1t0" in said
    assert "signature   encode: described above" in said


def handle(graph, name):
    return graph.op("VAR_HANDLE", [], [], "resource", schema.VarHandleOptionsT("", name))


@pytest.fixture
def with_variables(tmp_path):
    """Only the first signature has the CALL_ONCE, and only it ever sets the variable `late`."""
    file = File()
    store, setup, read, stale, body, branch = (file.subgraph() for _ in range(6))
    setup.op("ASSIGN_VARIABLE", [handle(setup, "early"), setup.constant(np.float32([1, 2]))])
    store.op("CALL_ONCE", [], options=schema.CallOnceOptionsT(setup.number))
    x = store.input([2])
    store.op("ASSIGN_VARIABLE", [handle(store, "late"), x])
    store.gives(store.op("NEG", [x], [2])).sign("store")
    for graph, name in ((read, "early"), (stale, "late")):
        value = graph.op("READ_VARIABLE", [handle(graph, name)], [2])
        graph.gives(graph.op("ADD", [graph.input([2]), value], [2])).sign(name)
    body.gives(body.op("ABS", [body.input([2])], [2]))
    operands = [branch.input([], "bool"), branch.input([2])]
    options = schema.IfOptionsT(body.number, store.number)
    branch.gives(branch.op("IF", operands, [2], options=options)).sign("branch")
    branch.sign("the_same_again")
    return file.save(tmp_path / "state.tflite")


def test_a_signature_gets_the_setup_and_the_subgraphs_that_it_needs(with_variables):
    def ran(signature, **inputs):
        content = reading.read(with_variables).signature(signature).content
        return (
            Interpreter(model_content=content)
            .get_signature_runner(signature)(**inputs)["out0"]
            .tolist()
        )

    x = np.float32([-3, 4])
    assert ran("early", in0=x) == [-2, 6]
    assert ran("branch", in1=np.array(True), in0=x) == [3, 4]
    assert ran("branch", in1=np.array(False), in0=x) == [3, -4]


def test_a_signature_that_cannot_run_alone_is_left_out_and_not_blamed(with_variables):
    assert entries(with_variables) == {
        "state.tflite": ["signature late (it reads a variable that only another signature sets)"],
        "state.tflite:early": [],
        "state.tflite:branch": [],
    }
    models = npuvet.check_models([with_variables], FEW, target="litert-cpu").models
    assert [model.verdict for model in models[1:]] == [Verdict.PASS] * 2
    assert not any(result.unexpected for model in models for result in model.results)
