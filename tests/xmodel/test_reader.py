"""Reading an .xmodel, whole or damaged, and choosing its parts."""

import json
import re

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import npuvet
from npuvet.errors import NpuvetError
from npuvet.formats.compiled import NotExactError
from npuvet.formats.network import MalformedError
from npuvet.formats.xmodel.reader import XModel
from npuvet.link.matching import sole_part
from npuvet.reports import inspection
from tests.xmodel import models
from tests.xmodel.writer import Subgraph, encode

NETWORK, SOURCE, BRANCHES = models.network(), models.network_source(), models.branches()


def test_inspect_tells_subgraphs_tensors_and_the_dpu(tmp_path):
    (tmp_path / "model.xmodel").write_bytes(NETWORK)
    told = npuvet.inspect_model(tmp_path / "model.xmodel")
    record = json.loads(json.dumps(inspection.record(told)))
    image = {"name": "image", "shape": [1, 8, 6, 3], "dtype": "xint8", "fix_point": 4}
    assert record["subgraphs"][1] == {
        "name": "subgraph_body",
        "device": "DPU",
        "index": 0,
        "inputs": [image],
        "outputs": [{"name": "features", "shape": [1, 2, 2, 8], "dtype": "xint8", "fix_point": 2}],
        "workload": 1234,
        "dpu_name": "DPUCZDX8G_ISA1_B4096",
        "dpu_fingerprint": models.FINGERPRINT,
    }
    assert [(x.dtype, x.scale, x.zero_point) for x in told.inputs] == [("int8", 1 / 16, 0)]
    assert (told.macs, told.parameter_bytes) == (48 * 108 + 4 * 192, 108 + 4 + 192 + 8)
    assert "fingerprint 0x101000056010407" in "\n".join(inspection.lines(told))


@pytest.mark.parametrize("wanted", ["subgraph_pair", "1", "anything_1"])
def test_a_part_is_chosen_by_name_or_index(wanted):
    (part,) = XModel(BRANCHES).parts({"subgraph": wanted})
    assert part.target_options() == {"subgraph": "subgraph_pair"}
    assert [x.name for x in (*part.inputs, *part.outputs)] == ["a", "z", "b", "y"]


@pytest.mark.parametrize("wanted", ["3", "x_3", "-1", "", "subgraph_user", "9" * 5000])
def test_a_wrong_choice_lists_the_right_ones(wanted):
    with pytest.raises(NpuvetError, match="0  subgraph_right\n  1  subgraph_pair\n"):
        XModel(BRANCHES).parts({"subgraph": wanted})


def test_a_job_for_one_part_asks_which():
    with pytest.raises(NpuvetError, match="--target vart:subgraph=subgraph_left"):
        sole_part(XModel(BRANCHES), None)


def changed(change):
    inputs, dpu = models.network_subgraphs()
    change(inputs, dpu)
    return XModel(encode(inputs, dpu))


def test_the_name_of_another_devices_subgraph_is_no_index():
    model = changed(lambda inputs, dpu: setattr(inputs, "name", "subgraph_0"))
    with pytest.raises(NpuvetError, match="no DPU subgraph"):
        model.parts({"subgraph": "subgraph_0"})


def test_a_name_that_a_target_or_a_terminal_would_misread_is_not_passed_on():
    model = changed(lambda inputs, dpu: setattr(dpu, "name", "a,b\x1b[2J"))
    assert model.parts({})[0].target_options() == {"subgraph": "0"}
    assert all(line.isprintable() for _, line in model.rows())


@pytest.mark.parametrize("library", ["libvart-cpu-runner.so", "/tmp/libvart-dpu-runner.so"])
def test_a_subgraph_that_vart_would_not_give_to_a_dpu_is_refused(library):
    model = changed(lambda inputs, dpu: dpu.attributes.update(runner={"run": library}))
    with pytest.raises(NpuvetError, match="not its DPU runner"):
        model.parts({})


def test_an_uncompiled_model_is_described_but_has_no_parts():
    source = XModel(SOURCE)
    assert source.is_source
    assert [x.describe() for x in source.outputs] == ["float32[1, 2, 2, 8]"]
    with pytest.raises(NpuvetError, match="not compiled"):
        source.parts({})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda i, d: d.ops[0].arguments.update(input=[d.ops[-1]]), "form a cycle"),
        (lambda i, d: i.ops.append(d.ops.pop(3)), "subgraphs form a cycle"),
        (lambda i, d: i.ops.clear(), "which it does not have"),
        (lambda i, d: setattr(d.ops[1], "name", "pool"), "the same name"),
        (lambda i, d: setattr(d.ops[1], "shape", (2**31, 2**31)), "the limit is"),
        (lambda i, d: d.ops[0].tensor.update(fix_point=5000), "must be from -128 to 128"),
        (lambda i, d: d.attributes.update(device=1), "is not text"),
    ],
)
def test_what_cannot_be_a_model_is_named(change, words):
    with pytest.raises(MalformedError, match=re.escape(words)):
        changed(change)


def test_every_cut_is_noticed():
    for length in range(len(NETWORK)):
        with pytest.raises(MalformedError, match="cut short"):
            XModel(NETWORK[:length])


def test_a_model_for_no_dpu_says_so():
    cpu = Subgraph("subgraph_cpu", {"device": "CPU"})
    cpu.data("x", (1, 2))
    with pytest.raises(NpuvetError, match="no subgraph"):
        XModel(encode(cpu)).parts({})


def use(content, source=None):
    """All that a job does with a file. Only these three errors may come of it."""
    try:
        model = XModel(content)
        json.dumps([model.facts(), model.rows()])
        for part in model.parts({}):
            exact = part.exact(source and XModel(source))
            outputs = exact.outputs([np.ones(x.shape, np.int8) for x in part.inputs])
            assert [x.shape for x in outputs] == [x.shape for x in part.outputs]
    except (MalformedError, NotExactError, NpuvetError) as error:
        return str(error)
    return "used"


@settings(max_examples=150)
@given(st.randoms(use_true_random=True), st.booleans())
@pytest.mark.filterwarnings("error")
def test_damaged_bytes_give_a_clear_error_or_a_usable_model(random, is_source):
    content = bytearray(SOURCE if is_source else NETWORK)
    for _ in range(random.randint(1, 3)):
        content[random.randrange(len(content))] = random.choice([0, 1, 2, 127, 128, 255])
    assert use(NETWORK, bytes(content)) if is_source else use(bytes(content))


_NUMBERS = st.sampled_from([0, 1, 2, 3, -1, -128, 127, 4096, 2**31 - 1])
_KINDS = ["pool-fix", "eltwise-fix", "concat-fix", "tile-fix", "transposed-conv2d-fix", "upload"]
_VALUES = _NUMBERS | st.lists(_NUMBERS, max_size=5) | st.sampled_from([*_KINDS, "AVG", "HSWISH"])


@settings(max_examples=150)
@given(st.data())
@pytest.mark.filterwarnings("error")
def test_absurd_attributes_give_a_clear_error_or_a_usable_model(data):
    inputs, dpu = models.network_subgraphs()
    op = data.draw(st.sampled_from(inputs.ops + dpu.ops))
    place = data.draw(st.sampled_from(["attributes", "tensor", "shape", "kind"]))
    if place == "shape":
        op.shape = data.draw(st.lists(_NUMBERS, max_size=5))
    elif place == "kind":
        op.kind = data.draw(st.sampled_from(_KINDS))
    else:
        keys = [*getattr(op, place), "dilation", "group", "stride"]
        getattr(op, place)[data.draw(st.sampled_from(keys))] = data.draw(_VALUES)
    assert use(encode(inputs, dpu))
