"""What a spreadsheet or an image editor saves is read as it was meant, and reports stay plain."""

import io

import numpy as np
import pytest
from PIL import Image
from rich.console import Console

from npuvet import Verdict, write_report
from npuvet.formats import tensor_files
from npuvet.formats.network import MalformedError
from npuvet.reports.scores import Labels
from npuvet.reports.terminal import TerminalReport
from npuvet.store import deqp
from npuvet.store.reading import read_run
from tests.programs import npuvet
from tests.saved_runs import layer, save, whole


@pytest.fixture
def saved(tmp_path):
    def write(text):
        (tmp_path / "list.csv").write_text(text)
        return tmp_path / "list.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        "a/1,Fail\n# npuvet baseline, format 1.\n# delegated: b/2,\n,\n",
        "a/1,Fail,,\n# delegated: b/2,,since May,\n",
        '"a/1","Fail"\n"# npuvet baseline"," format 1."\n"# delegated: b/2",""\n"",""\n',
        "a/1,Fail;\n# npuvet baseline, format 1.\n# delegated: b/2;\n;\n",
        '"a/1,Fail";\n# delegated: b/2;\n',
    ],
)
def test_a_baseline_keeps_its_passes_through_a_spreadsheet(saved, text):
    assert deqp.read_baseline(saved(text)) == {"a/1": {Verdict.FAIL}, "b/2": {Verdict.PASS}}


def test_skips_and_flakes_lose_their_padding_and_an_empty_row_matches_nothing(saved):
    text = '^add/,\n,,\n""\n"# why, and when",\n"^mul/a{1,2}",\n^sub/;\n^pad/, # since May,\n'
    patterns = deqp.read_patterns(saved(text))
    assert [x.pattern for x in patterns] == ["^add/", "^mul/a{1,2}", "^sub/", "^pad/"]


@pytest.mark.parametrize("name", ["=x.onnx", "+x.onnx", "-x.onnx", "@x.onnx"])
def test_no_cell_is_a_formula(tmp_path, saved, name):
    run = read_run(save(tmp_path / "run", [layer(name, 0, "fail"), whole(name)], paths={})).run
    for text in (deqp.failures_csv(run, {}), deqp.results_csv(run.results)):
        assert not any(line[0] in "=+-@" for line in text.splitlines())
        assert set(deqp.read_baseline(saved(text))) == {result.case for result in run.results}


@pytest.mark.parametrize(
    "text",
    [
        "0;cat, tabby\n1;it's\n",
        '0,"cat, tabby",\n1,"it\'s",\n',
        '"0";"cat, tabby"\n"1";"it\'s"\n',
        '"cat, tabby"\nit\'s;\n',
        "{0: 'cat, tabby',\n 1: \"it's\"}\n",
        '{\n"0": "cat, tabby",\n"1": "it\'s"\n}\n',
    ],
)
def test_labels_lose_their_separators_and_quotes(saved, text):
    assert Labels.read(saved(text)).names == {0: "cat, tabby", 1: "it's"}


@pytest.mark.parametrize("numbered", [False, True])
def test_a_mark_alone_is_a_label(saved, numbered):
    marks = dict(enumerate("{;\",'}"))
    text = "".join(f"{number} " * numbered + f"{mark}\n" for number, mark in marks.items())
    assert Labels.read(saved(text)).names == marks


def test_a_32_bit_image_is_scaled_by_the_bits_that_it_uses(tmp_path):
    def read(pixels):
        Image.fromarray(pixels).save(tmp_path / "x.tiff")
        return tensor_files.read_image(tmp_path / "x.tiff", None, 1).ravel().tolist()

    assert read(np.int32([[0, 100, 255]])) == read(np.int32([[0, 25700, 65535]])) == [0, 100, 255]
    assert read(np.uint16([[0, 100, 257]])) == [0, 0, 1]
    with pytest.raises(MalformedError, match="outside 0 to 65,535"):
        read(np.int32([[0, 1 << 20]]))


def concluded(folder):
    console = Console(file=io.StringIO(), soft_wrap=True)
    TerminalReport(console, ()).conclude_check(read_run(folder).run)
    return console.file.getvalue()


def test_a_reason_of_several_lines_is_shown_as_lines(tmp_path):
    results = [
        layer("m", 0, "skip", diagnosis="one\nPASS two"),
        whole("m", warnings=("a\nPASS b",)),
    ]
    said = concluded(save(tmp_path / "run", results, paths={}))
    assert "\\n" not in said
    assert "\nPASS " not in said


@pytest.mark.parametrize("verdict", ["pass", "fail", "unsupported"])
def test_report_ends_as_the_check_did(tmp_path, verdict):
    results = [layer("m", 0), layer("m", 1), whole("m", verdict)]
    folder = save(tmp_path / "run", results, paths={})
    ending = concluded(folder).splitlines()[-1].partition(" in ")[0]
    assert npuvet("report", folder).stdout.startswith(f"{ending} on ")
    assert f"Models: 1 {verdict}." in write_report(folder).page.read_text()
