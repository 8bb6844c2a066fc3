"""A case is its id."""

import hashlib
import re
import shlex

import pytest

from npuvet import NpuvetError
from npuvet.suites.catalog import find_case
from tests.suites.listed import quick
from tests.tiers import sample

CONV = "conv2d/int8/input=1x4x4x2/kernel=3x3/filters=2"


def test_ids_are_safe_in_a_shell_and_rebuild_their_case():
    for case in sample(quick(), lambda case: (case.op, case.recipe.dtype, case.recipe.data)):
        assert shlex.quote(case.id) == case.id
        assert re.match(r"\w+/(u?int\d+|b?float\w+|bool)/[^,]+$", case.id)
        assert find_case(case.id) == case


def test_order_letter_case_defaults_and_stray_spaces_do_not_change_a_case():
    typed = " Conv2D/INT8/filters=2/stride=1x1/kernel=3X3/input=1x4x4x2/\r\n"
    assert find_case(typed).id == CONV


@pytest.mark.parametrize(
    ("case_id", "reason"),
    [
        ("", "must start with an op"),
        ("conv4d/int8", "must start with an op"),
        ("conv2d", "after the op comes"),
        ("conv2d/int32/input=1x4x4x2", "after the op comes"),
        ("conv2d/int8/input=1x4x4x2/filters=2", "needs kernel="),
        (f"{CONV}/colour=red", "has no 'colour'"),
        (f"{CONV}/filters=3", "filters twice"),
        (f"{CONV}/stride=0x1", "whole numbers from 1"),
        (f"{CONV}/stride=2", "needs 2 sizes"),
        (f"{CONV}/padding=full", "one of valid, same"),
        (f"{CONV}/dilation=2x2", "larger than the input"),
        (f"{CONV}/runs=1", "2 to 1000 runs"),
        (f"{CONV}/dilation=999999x999999/padding=same", "limit"),
        ("conv2d/int8/input=1x9999x9999x9/kernel=1x1/filters=1", "limit"),
        ("conv2d/uint8/input=1x4x4x2/kernel=3x3/filters=2/per_channel=yes", "only int8"),
        ("add/int8/a=2x3/b=4", "do not broadcast"),
        ("add/int8/a=999999/b=1/runs=1000", "limit"),
        ("add/float32/a=2/b=2/zero=min", "no zero point"),
        ("Conv2D.Op/input_size_4", "no such test"),
    ],
)
def test_bad_id_is_refused_with_its_reason(case_id, reason):
    with pytest.raises(NpuvetError, match=reason):
        find_case(case_id)


def digest(cases):
    whole = hashlib.sha256()
    for case in cases:
        built = case.build()
        for tensor in built.graph.tensors:
            whole.update(repr((tensor.shape, tensor.quantization)).encode())
            whole.update(b"" if tensor.data is None else tensor.data.tobytes())
        whole.update(b"".join(x.tobytes() for inputs in built.runs for x in inputs))
    return whole.hexdigest()[:16]


def test_stored_ids_keep_their_models_and_data(request):
    """Users keep ids in baselines. If this fails, mend the change and not the file."""
    lines = (request.path.parent / "stored_ids.txt").read_text().splitlines()
    stored = dict(line.split() for line in sample(lines, lambda line: tuple(line.split("/")[:2])))
    assert {case_id: digest([find_case(case_id)]) for case_id in stored} == stored
