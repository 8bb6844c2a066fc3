"""The report's page, in a real browser."""

import math

import numpy as np
import pytest

from npuvet import (
    Agreement,
    Inputs,
    Schedule,
    Stress,
    Verdict,
    bench_model,
    compare_runs,
    measure_accuracy,
    soak_models,
    write_report,
)
from npuvet.judge.run import Group
from npuvet.judge.verdict import Explanation, Heat
from npuvet.printable import printable
from tests import networks
from tests.accuracy import models
from tests.programs import dense
from tests.saved_runs import EXPLANATION, layer, result, save, whole

HOSTILE = (
    "</script><script>window.ran=1</script><!--<script>\"'><img src=x onerror=ran=1>"
    "</title></pre>{{7*7}}&amp;\u2028\ud800\u202e\x1b\0"
)
RESULTS = [
    result("add/int8/a"),
    result("add/float32/a", "unsupported", diagnosis="ADD fell back to the CPU"),
    result("conv2d/int8/a"),
    result("conv2d/int8/b", "fail", diagnosis="3 values are wrong", explanation=EXPLANATION),
    result("conv2d/uint8/a", "crash", log="MMU fault"),
]
GROUP = Group(
    verdict=Verdict.FAIL,
    title="no bias",
    condition="1 of 1 fail",
    cases=["conv2d/int8/b"],
    shrunk="conv2d/int8/tiny",
    reproducer="reproducers/1",
)


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails if that logs, throws or fetches anything."""
    page = browser.new_page(offline=True)
    trouble, requests, opened = [], [], []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: requests.append(request.url))

    def go(path):
        opened.append(path.as_uri())
        page.goto(opened[-1])
        return page

    yield go
    page.close()
    assert (trouble, requests) == ([], opened)


@pytest.fixture
def report(visit, tmp_path):
    return lambda results, **fields: visit(write_report(save(tmp_path, results, **fields)).page)


def listed(page):
    return page.locator(".result > summary code").all_text_contents()


def unfold(page):
    """Opens every result, and waits for its body."""
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    page.locator(".result .body").nth(len(listed(page)) - 1).wait_for()


def test_a_run_shows_its_facts_groups_and_failures(report):
    page = report(RESULTS, groups=[GROUP], rounding={"add": ["half up"]})
    assert page.inner_text(".headline") == "Failed"
    assert listed(page)[:2] == ["conv2d/int8/b", "conv2d/uint8/a"]
    unfold(page)
    for section, texts in {
        "header": ["npu", "driver", "aarch64"],
        "#groups": ["no bias", "1 of 1 fail", "3 values", "conv2d/int8/tiny", "reproducers/1"],
        "#support": ["wrong on 1 of 2"],
        "#rounding": ["half up"],
        "#rows": [EXPLANATION.where, "MMU fault", "npuvet ops conv2d/int8/b --target npu"],
    }.items():
        assert all(text in page.inner_text(section) for text in texts), section
    for section in ("#groups", "#rows"):
        hot = page.locator(f"{section} .hot").all_text_contents()
        assert (hot[0], hot[-1]) == ("row 0, column 1: 25% wrong", "channel 3: 100% wrong")


@pytest.mark.full
def test_search_and_filters_narrow_the_results(report):
    page = report(RESULTS, groups=[GROUP])
    for words, cases in [("mmu CONV", ["conv2d/uint8/a"]), ("no bias", GROUP.cases), ("(", [])]:
        page.fill("#search", words)
        assert listed(page) == cases
    page.click("#clear")
    page.select_option("#filter-op", label="add (2)")
    assert listed(page) == ["add/int8/a", "add/float32/a"]
    page.select_option("#filter-type", label="int8 (3)")
    assert listed(page) == ["add/int8/a"]
    page.click(".matrix [data-op=conv2d][data-type=int8]")
    assert listed(page) == ["conv2d/int8/b", "conv2d/int8/a"]
    page.click("#groups button")
    assert listed(page) == GROUP.cases
    page.click("[data-verdict=crash]")
    assert listed(page) == ["conv2d/uint8/a"]


@pytest.mark.full
def test_the_keyboard_is_enough(report):
    page = report(RESULTS)
    page.focus(".matrix [tabindex='0']")
    for key in ("ArrowRight", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert listed(page) == ["conv2d/uint8/a"]
    page.keyboard.type("/absent")
    assert (page.input_value("#search"), listed(page)) == ("absent", [])


def test_an_unfinished_run_is_never_shown_as_passed(report):
    page = report([layer("a", 0), whole("a"), layer("b", 0), whole("b")], paths={}, finished=False)
    assert page.inner_text(".headline") == "Incomplete"
    assert "killed or is still going" in page.inner_text(".notice")
    assert page.locator(".model summary .badge").all_inner_texts() == ["pass", "incomplete"]


@pytest.mark.full
def test_a_run_with_no_results_has_a_page(report):
    page = report([])
    assert page.inner_text(".headline") == "Nothing tested"
    assert page.inner_text("#count") == "0 results"


def agreement(output):
    return Agreement(output=output, error=None, spread=1, limit=3, cosine=0.5, snr_db=None, top1=1)


@pytest.mark.full
def test_a_check_shows_the_error_layer_by_layer(report):
    results = [
        layer("m", 0, "fail"),
        layer("m", 1, "fail", strain=100.0),
        layer("m", 2, strain=0.1),
        layer("m", 3, strain=0.0),
        layer("m", 4, "unsupported"),
        whole("m", "fail", agreements=(agreement("logits"),), warnings=("inputs saturate",)),
    ]
    page = report(results, paths={"m": "zoo/m.tflite"})
    for text in ("zoo/m.tflite", "first wrong op: 0 CONV_2D", "logits", "inputs saturate"):
        assert text in page.inner_text("#models")
    heights = page.locator("circle").evaluate_all("all => all.map(dot => dot.cy.baseVal.value)")
    limit = float(page.get_attribute("line.limit", "y1"))
    assert heights == sorted(set(heights))
    assert limit - heights[1] == pytest.approx(2 * (heights[2] - limit), abs=0.01)
    page.locator("circle").nth(1).click()
    assert listed(page) == ["m/1/CONV_2D"]


@pytest.mark.full
def test_odd_numbers_draw_without_error(report):
    heat = Heat(shape=(), positions=((), (-5, 900), (1,) * 5000), channels=())
    strains = [math.inf, math.nan, -1.0, 1e308, 5e-324]
    explanation = Explanation(heat=heat)
    results = [
        layer("m", i, "fail", strain=s, explanation=explanation) for i, s in enumerate(strains)
    ]
    page = report(results, paths={"m": "m"})
    unfold(page)
    assert page.locator("rect").count() < 100


@pytest.mark.full
@pytest.mark.parametrize("is_check", [False, True])
def test_hostile_text_stays_text(visit, tmp_path, is_check):
    text, word = HOSTILE, HOSTILE.replace("/", "")
    said = {"diagnosis": text, "log": text, "warnings": (text,), "reference": text}
    said["explanation"] = Explanation(fault=text, cause=text, where=text, how=text)
    case = f"{text}/0/{word}"
    bad = result(case, "fail", op=text, dtype=text, op_index=0, **said)
    texts = dict.fromkeys(("title", "fault", "condition", "shrunk", "reproducer"), text)
    fields = {
        **dict.fromkeys(("target", "precision", "stopped"), text),
        **dict.fromkeys(("versions", "hardware"), {text: text}),  # noqa: RUF024
        "rounding": {text: [text]},
        "stale_baseline": [text],
        "groups": [Group(verdict=Verdict.FAIL, cases=[case], **texts)],
    }
    paths = {"paths": {text: text}} if is_check else {}
    good = result(f"{text}/1/{word}", op=text, dtype=text)
    results = [bad, good, *[whole(text, agreements=(agreement(text),))] * is_check]
    new = save(tmp_path / "<img src=x>", results, **fields, **paths)
    old = save(tmp_path / "old", [result(case)], **paths)
    compare_runs(old, new, out=tmp_path / "changes.html")

    for path in (tmp_path / "changes.html", write_report(new).page):
        page = visit(path)
        unfold(page)
        assert page.evaluate("[window.ran, document.scripts.length]") == [None, 2]
        assert page.locator("img").count() == 0
        assert listed(page)[0] == printable(case)
        assert page.locator(".result pre").first.text_content() == printable(text)
        assert page.title().endswith(printable(text))
        assert not set(page.inner_text("main")) & set("\u202e\x1b\0\ufffd")
    page.click("#groups button")
    assert listed(page) == [printable(case)]


@pytest.mark.full
def test_the_policy_stops_any_other_script(browser, tmp_path):
    path = write_report(save(tmp_path, RESULTS)).page
    path.write_text(path.read_text().replace("<main>", "<main><script>window.ran=1</script>"))
    with browser.new_page(offline=True) as page:
        page.goto(path.as_uri())
        assert (page.evaluate("window.ran"), len(listed(page))) == (None, len(RESULTS))


@pytest.mark.full
def test_50_000_results_make_few_elements(report):
    results = [
        result(f"conv2d/int8/kernel={n % 7}x1/filters={n}", "pass" if n % 7 else "fail")
        for n in range(50_000)
    ]
    page = report(results, finished=False)
    assert "all with kernel=0x1" in page.inner_text("#notes")
    assert page.inner_text("#count") == "1 to 100 of 50,000 results"
    first = listed(page)
    page.click("#next")
    assert len({*first, *listed(page)}) == 200
    assert page.locator("*").count() < 1000
    page.fill("#search", "filters=49999")
    assert listed(page) == [results[-1].case]


@pytest.mark.full
def test_a_deep_model_is_drawn_with_few_points_and_keeps_its_failure(report):
    results = [layer("m", n, "fail" if n == 777 else "pass", strain=0.5) for n in range(3000)]
    page = report(results, paths={"m": "m"})
    assert page.locator("circle").count() <= 400
    assert page.text_content("circle[data-tone=fail]").startswith("777 ")


@pytest.mark.full
def test_a_comparison_lists_what_changed(visit, tmp_path):
    before = {"a": "pass", "b": "fail", "c": "pass", "d": "pass"}
    after = {"a": "crash", "b": "pass", "c": "unsupported", "d": "pass", "e": "pass"}
    old, new = (
        save(tmp_path / name, [result(*pair) for pair in run.items()], versions={"driver": name})
        for name, run in {"old": before, "new": after}.items()
    )
    compare_runs(old, new, out=tmp_path / "changes.html")
    page = visit(tmp_path / "changes.html")
    assert (page.inner_text(".headline"), listed(page)) == ("Regressed", ["a", "c", "b", "e"])
    assert "driver differs" in page.inner_text("#runs")
    page.click("button[data-tone=fell_back]")
    assert listed(page) == ["c"]
    assert page.text_content(".verdicts") == "pass → unsupported"


@pytest.mark.full
def test_a_soak_and_a_bench_are_plotted_over_time(visit, delegate, tmp_path):
    soak, bench, case = tmp_path / "soak", tmp_path / "bench", dense(16)
    soak_models([case], stress=Stress(runs=3000), target=delegate(flip_every=1000), out=soak)
    page = visit(write_report(soak).page)
    titles = page.locator(".plot b").all_text_contents()
    assert titles[:3] == ["Latency, ms", "Throughput, runs a second", "Memory, MB"]
    assert page.locator(".plot").first.locator("line.mark").count() > 0
    assert "run 1,000" in page.inner_text("#load")

    targets = ["xnnpack", delegate(wrong_at=16)]
    bench_model(case, schedule=Schedule(duration=0.1, warmup=0), targets=targets, out=bench)
    page = visit(write_report(bench).page)
    assert page.locator(".plot").first.locator("polyline").count() == 4
    assert "ms (WRONG)" in page.inner_text("#load table")


def test_accuracy_is_plotted_by_layer_and_names_stay_text(visit, tmp_path, delegate):
    def rename(model):
        model.subgraphs[0].tensors[model.subgraphs[0].operators[3].outputs[0]].name = b"<img src=x>"

    quantized = models.residual(tmp_path / "int8.tflite")
    source = models.in_float(quantized, tmp_path / "float.tflite")
    bad = models.with_weights(networks.edited(quantized, rename), quantized, 3, models.coarse)
    np.save(
        tmp_path / "x.npy", np.random.default_rng(0).integers(-128, 128, (16, 12, 12, 3), np.int8)
    )
    inputs, target = Inputs(files=[tmp_path / "x.npy"]), delegate(fault="bias_tail")
    measure_accuracy(bad, source, inputs, target=target, out=tmp_path / "run")
    section = visit(write_report(tmp_path / "run").page).locator("#accuracy")
    assert "first wrong at op 0" in section.locator("p").first.text_content()
    assert (
        section.locator("table").nth(1).locator("tbody td").nth(5).text_content() == "<img src=x>"
    )
    assert section.locator("#layers tbody tr").count() == 7
    plots = section.locator(".plot")
    assert plots.count() == 6
    dots = plots.first.locator("circle")
    heights = [float(dots.nth(n).get_attribute("cy")) for n in range(dots.count())]
    assert (len(heights), heights.index(max(heights))) == (7, 3)
    assert plots.first.locator("line.mark").count() == 1


def test_time_by_op_is_plotted_for_a_bench_and_for_two(visit, tmp_path):
    schedule = Schedule(duration=0.05, warmup=0, workers=[1])
    for dtype in ("int8", "float32"):
        path, how = networks.classifier(tmp_path, dtype), {"use_reference": False, "profile": True}
        bench_model(path, None, None, schedule, targets=["litert-ref"], out=tmp_path / dtype, **how)
    page = visit(write_report(tmp_path / "int8").page)
    assert page.locator(".plot", has_text="Time by op").locator("rect").count() == 8
    assert page.locator(".profile tbody tr").count() == 8
    comparison = compare_runs(tmp_path / "int8", tmp_path / "float32", out=tmp_path / "two.html")
    page = visit(tmp_path / "two.html")
    assert (comparison.exit_status, page.locator("#ops circle").count()) == (0, 16)
