"""`check` catches faults that are planted in one op, be it always or only when that op is fused."""

import pytest

from npuvet import Verdict
from tests import networks
from tests.planting import models
from tests.planting.device import FaultyTarget, Subject, Sweep
from tests.planting.faults import KINDS, Fault
from tests.planting.sites import ALWAYS, Outline

# The model, the op's index, the kind of fault, and when it acts.
FAULTS = {
    "gelu": ("block", 21, "a wrong curve", "in a whole GELU"),
    "norm": ("block", 16, "swapped operands", "in a whole norm"),
    "attention": ("block", 7, "an offset of 0.01%", "in a whole attention"),
    "mask": ("block", 6, "some small values are negated", "after op 5 (Div)"),
    "scores": ("head", 9, "small values are 0", "after op 8 (Sigmoid)"),
    "boxes": ("head", 6, "a constant is 2% too large", "among other ops"),
    "value": ("classifier", 3, "one value is lost", "after op 2 (CONV_2D)"),
    "stride": ("head", 0, "the stride is ignored", "before op 1 (Relu)"),
    "channel": ("classifier", 3, "the last axis loses its end", "always"),
    "window": ("classifier", 1, "the window is a row off", "among other ops"),
}

# The kinds that a model's own rounding hides in every op that is tried.
UNSEEN = {
    "block": set(),
    "head": {"rounded as float16"},
    "classifier": {"0.01% too large", "an offset of 0.01%"},
}


@pytest.fixture
def subjects(tmp_path, warm_runtimes):
    return {
        "block": Subject(models.block(tmp_path), "onnxruntime"),
        "head": Subject(models.head(tmp_path), "onnxruntime", "fp16"),
        "classifier": Subject(networks.classifier(tmp_path), "litert-cpu"),
    }


def planted(subjects, model, index, kind, label):
    site = next(each for each in subjects[model].sites if each.operation.index == index)
    return Fault(site, kind, next(each for each in site.triggers if each.label == label))


@pytest.mark.full(but=["gelu"])
@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_fails_the_model(subjects, name):
    subject, fault = subjects[FAULTS[name][0]], planted(subjects, *FAULTS[name])
    with FaultyTarget(subject, fault):
        model = subject.check()
    assert model.verdict is Verdict.FAIL
    wrong_alone = [each.op_index for each in model.ops if each.verdict is Verdict.FAIL]
    assert wrong_alone == [fault.site.operation.index] * (fault.trigger is ALWAYS)


@pytest.mark.full(but=["classifier"])
@pytest.mark.parametrize("model", ["block", "head", "classifier"])
def test_one_check_of_a_sound_device_finds_the_same(subjects, model):
    """Each kind is planted too, and must move its op, so that none is quietly a sound one."""
    subject = subjects[model]
    known = [planted(subjects, *each) for each in FAULTS.values() if each[0] == model]
    places = {kind: list(filter(fits, subject.sites))[:4] for kind, (fits, _) in KINDS.items()}
    every = [Fault(site, kind, ALWAYS) for kind, sites in places.items() for site in sites]
    sweep = Sweep(subject, known + every)
    assert sweep.run().verdict is Verdict.PASS
    assert sweep.strains.keys() == set(sweep.faults)
    assert [str(x) for x in known if not sweep.counts(x) or x not in sweep.caught] == []
    assert [str(x) for x in every if sweep.counts(x) and x not in sweep.caught] == []
    unseen = {x.kind for x in every} - {x.kind for x in every if x in sweep.caught}
    assert unseen <= UNSEEN[model]


def test_a_fused_fault_acts_only_where_its_ops_could_be_fused(subjects):
    fault = planted(subjects, "block", 21, "a wrong curve", "after op 20 (Div)")
    both = frozenset({"reduced", "curve"})
    assert fault.acts_in(Outline(both, frozenset({"curve"})))
    assert not fault.acts_in(Outline(both, both))
    assert not fault.acts_in(Outline(frozenset({"curve"}), frozenset({"curve"})))
