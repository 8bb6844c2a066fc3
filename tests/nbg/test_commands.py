"""`check`, `soak`, `bench` and `compat nbg-runner` on the vendor's simulator."""

import json
import re
import shutil

import pytest

from npuvet import NpuvetError, Reference, Stress, Verdict, check_models, soak_models
from tests.programs import npuvet


@pytest.mark.full
def test_check_passes_against_the_source_and_fails_against_a_changed_weight(nbg_conv):
    done = npuvet("check", nbg_conv.graph, "--reference", nbg_conv.source, "--json")
    (model,) = json.loads(done.stdout)["models"]
    assert (done.returncode, model["verdict"], model["first_wrong_op"]) == (0, "pass", None)
    wrong = check_models([nbg_conv.graph], reference=Reference(nbg_conv.wrong_source))
    assert (wrong.exit_status, wrong.models[0].verdict) == (1, Verdict.FAIL)


def test_with_no_source_check_gives_no_verdict_and_asks_for_one(nbg_conv):
    check = check_models([nbg_conv.graph])
    assert (check.exit_status, "--reference" in check.results[0].diagnosis) == (2, True)


@pytest.mark.full
def test_an_ambiguous_match_is_asked_for(nbg_add):
    with pytest.raises(NpuvetError, match="--match"):
        check_models([nbg_add.graph], reference=Reference(nbg_add.source))
    done = npuvet("check", nbg_add.graph, "--reference", nbg_add.source, "--match", "input0=a")
    assert done.returncode == 0, done.stdout


def test_a_reference_goes_only_with_a_compiled_model(nbg_conv):
    with pytest.raises(NpuvetError, match="its own reference"):
        check_models([nbg_conv.source], reference=Reference(nbg_conv.source))
    with pytest.raises(NpuvetError, match="is compiled"):
        check_models([nbg_conv.graph], reference=Reference(nbg_conv.graph))


@pytest.mark.full
@pytest.mark.parametrize(("source", "verdict"), [("source", "pass"), ("wrong_source", "fail")])
def test_two_workers_soak_in_processes(nbg_conv, source, verdict):
    reference = Reference(getattr(nbg_conv, source))
    (track,) = soak_models([nbg_conv.graph], stress=Stress(runs=60), reference=reference).tracks
    assert (track.result.verdict, len(track.workers)) == (verdict, 2)
    assert (track.is_threaded, track.is_simulated, track.is_poisoned) == (False, True, True)


@pytest.mark.full
def test_nbg_runner_prints_its_lines_and_says_whose_times_they_are(nbg_conv):
    done = npuvet("compat", "nbg-runner", nbg_conv.graph)
    assert done.returncode == 0
    assert done.stdout.startswith("Number of Inputs: 1\n Input: 0\n\tShape: { ")
    assert re.search(r"\nCompile Time: [1-9][0-9]*us\nRun Time: [1-9][0-9]*us\n$", done.stdout)
    assert "simulator's times" in done.stderr


@pytest.mark.full
def test_a_folder_gives_its_compiled_models_only_where_they_are_meant(nbg_conv, tmp_path):
    for path in (nbg_conv.graph, nbg_conv.source):
        shutil.copy(path, tmp_path)
    for reference, suffix in ((None, ".tflite"), (Reference(nbg_conv.source), ".nb")):
        (model,) = check_models([tmp_path], reference=reference).models
        assert (model.path.endswith(suffix), model.verdict) == (True, Verdict.PASS)
