"""How one run's outputs are compared with the golden ones, and how the first ones are judged."""

from types import SimpleNamespace

import numpy as np
import pytest

from npuvet import Criteria, Inputs, Verdict
from npuvet.device.load.answers import Answers, Leeway, Turn
from npuvet.jobs.load.first_run import FirstRunCheck
from npuvet.jobs.load.workload import sole_candidate, workloads_of
from npuvet.jobs.models import Opener
from npuvet.judge.load import Kind
from npuvet.judge.ruling import Ruling
from npuvet.link.site import Site
from tests import networks

RIGHT = np.float32([[0, 1, np.nan], [3, 4, 5]])


@pytest.mark.parametrize(
    ("actual", "kind"),
    [
        ([RIGHT.copy()], None),
        ([np.asfortranarray(RIGHT)], None),
        ([np.float32([[-0.0, 1, np.nan], [3, 4, 5]])], "flipped"),
        ([RIGHT.reshape(3, 2)], "form"),
        ([RIGHT.view(np.int32)], "form"),
        ([RIGHT.reshape(3, 2).T], "wrong"),
        ([RIGHT, RIGHT], "form"),
        ([], "form"),
    ],
)
def test_only_the_same_bits_in_the_same_form_are_right(actual, kind):
    answers = Answers([[RIGHT]], slots=1)
    found = None if answers.is_exact(actual, 0) else answers.mismatch(actual, Turn(0, 0, (), None))
    assert (found and found["kind"]) == kind


def test_a_spread_is_pooled_over_eight_inputs_however_few_the_workers_need(tmp_path):
    candidate = sole_candidate(networks.classifier(tmp_path), Opener(None, None, Site(), 10))
    (workload,) = workloads_of([candidate], 4, Inputs(), Criteria(), None)
    assert len(workload.inputs) == 8


@pytest.mark.parametrize(
    ("classes", "kinds"), [([0, 1, 0, 3], [Kind.FIRST]), ([3, 0, 1, 2], [Kind.STALE] * 4)]
)
def test_under_a_spread_one_answer_that_fits_another_input_is_not_called_stale(classes, kinds):
    scores = np.eye(4, dtype=np.float32)
    comparator = SimpleNamespace(
        name="a spread",
        rule=lambda runs: Ruling(Verdict.FAIL, agreements=("poor",)),
        leeways=lambda runs: [[Leeway(x, x, most=0.5)] for x in scores],
    )
    inputs = [[x] for x in scores]
    vectors = SimpleNamespace(samples=inputs, comparator=comparator)
    workload = SimpleNamespace(vectors=vectors, inputs=inputs, batch=1)
    first_run = FirstRunCheck(workload, [[scores[x]] for x in classes], tolerance=0)
    assert [wrong.bad_run.kind for wrong in first_run.wrong()] == kinds
