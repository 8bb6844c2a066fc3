"""Fills the page's templates, and seals the page against all but its own script and style."""

from __future__ import annotations

import base64
import hashlib
import shlex
from collections import defaultdict
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from npuvet.judge.accuracy import Accuracy
from npuvet.judge.changes import outcome
from npuvet.judge.check import Check
from npuvet.judge.fuzz import Fuzz
from npuvet.judge.load import Load
from npuvet.judge.losses import Losses
from npuvet.judge.run import Run, SavedRun
from npuvet.judge.verdict import UNTESTED, Result, Verdict
from npuvet.printable import printable
from npuvet.reports import accuracy, profile
from npuvet.reports.check import WHOLE_TITLES
from npuvet.reports.comparison import TITLES, Comparison, commonest_ops
from npuvet.reports.graphs import coverage_lines, drawing
from npuvet.reports.groups import ops_by_rounding
from npuvet.reports.load import bench_rows, soak_facts
from npuvet.reports.matrix import Matrix, all_traits, spelled_traits
from npuvet.reports.notices import notices
from npuvet.reports.page.listing import Row, heat_record, listing
from npuvet.reports.page.models import cards
from npuvet.reports.page.plots import change_plots, loss_plots, plots, step_plots
from npuvet.version import __version__

_PACKAGE = "npuvet.reports.page"
_SCRIPTS = ("elements.js", "figures.js", "plots.js", "results.js")
_MOST_PARSED = 10_000  # ids: parsing one takes about a quarter of a millisecond


def run_page(saved: SavedRun) -> str:
    run = saved.run
    labels = [f"{number}. {group.title}" for number, group in enumerate(run.groups, start=1)]
    facets: dict[str, dict[str, str]] = defaultdict(dict)
    for label, group in zip(labels, run.groups, strict=True):
        for case in group.cases:
            facets[case]["group"] = label

    notes: dict[tuple[str, str], list[str]] = defaultdict(list)
    if isinstance(run, Load | Fuzz):
        models, results, matrix = [], list(run.results), Matrix([])
    elif isinstance(run, Check):
        models = cards(run)
        results = [result for model in run.models for result in model.results]
        matrix = Matrix([result for model in run.models for result in model.ops])
        for model in run.models:
            for result in model.results:
                facets[result.case]["model"] = model.path
    else:
        models, results = [], sorted(run.results, key=lambda result: result.case)
        matrix = Matrix(results)
        traits = all_traits if len(results) <= _MOST_PARSED else spelled_traits
        for op, dtype, note in matrix.notes(traits):
            notes[op, dtype].append(note)

    examples, losses = _examples(run), run.losses if isinstance(run, Accuracy) else Losses()
    rows = [Row(result, facets[result.case]) for result in sorted(results, key=_urgency)]
    data = {
        **listing(rows),
        "repeat": _repeat(saved),
        "layers": [card.layers for card in models],
        "plots": plots(run)
        if isinstance(run, Load)
        else [*(step_plots(x.model.stepping) for x in models), loss_plots(losses)],
        "heats": [
            heat_record(found.heat) if each and (found := each.explanation) and found.heat else None
            for each in examples
        ],
    }
    return _render(
        "run.html",
        data,
        saved=saved,
        run=run,
        command=shlex.join(["npuvet", *saved.manifest.arguments]),
        groups=list(zip(labels, run.groups, examples, strict=True)),
        drawings=[drawing(group.shrunk or next(iter(group.cases), "")) for group in run.groups],
        coverage=list(coverage_lines(run)) if isinstance(run, Fuzz) else [],
        notices=list(notices(run)),
        tally=run.tally,
        cards=models,
        has_losses=bool(losses.quantization),
        whole_titles=WHOLE_TITLES,
        has_tracks=isinstance(run, Load) and bool(run.tracks),
        soak_facts=soak_facts,
        bench_rows=bench_rows,
        matrix=matrix,
        notes=notes,
        schemes=ops_by_rounding(run),
    )


def comparison_page(comparison: Comparison) -> str:
    by_kind = {kind: each for kind, each in comparison.changes.by_kind.items() if each}
    rows = [
        Row(each.latest, {"change": TITLES[kind]}, None if each.old is each.latest else each.old)
        for kind, changed in by_kind.items()
        for each in changed
    ]
    return _render(
        "comparison.html",
        {
            **listing(rows),
            "repeat": _repeat(comparison.new),
            "plots": [change_plots(comparison.ops)],
        },
        comparison=comparison,
        kinds=[
            (kind.value, TITLES[kind], len(each), commonest_ops(each))
            for kind, each in by_kind.items()
        ],
    )


def _urgency(result: Result) -> tuple[bool, bool, bool]:
    is_right, is_untested = outcome(result) is Verdict.PASS, result.verdict in UNTESTED
    return not result.unexpected, is_right or is_untested, is_untested


def _examples(run: Run) -> list[Result | None]:
    by_case = {result.case: result for result in run.results}
    return [by_case.get(group.cases[0]) if group.cases else None for group in run.groups]


def _repeat(saved: SavedRun) -> str | None:
    """The options with which `npuvet ops` repeats a case of this run."""
    if saved.run.command not in (Run.command, Fuzz.command):
        return None
    settings = saved.manifest.settings
    words = ["--target", saved.run.target]
    words += ["--python", settings.python] if settings.python else []
    words += [word for item in settings.env.items() for word in ("--env", "=".join(item))]
    words += ["--precision", settings.precision] if settings.precision != "fp32" else []
    words += ["--tolerance", str(settings.tolerance)] if settings.tolerance else []
    return printable(shlex.join(words))


def _render(template: str, data: dict[str, Any], **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(_PACKAGE, "templates"),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["number"] = format
    environment.globals |= {"accuracy": accuracy, "profile": profile, "each": map}
    style, script = _asset("page.css"), "\n".join(map(_asset, _SCRIPTS))
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    return environment.get_template(template).render(
        data=data,
        policy=policy,
        style=Markup(style),
        script=Markup(script),
        version=__version__,
        **values,
    )


def _as_text(value: object) -> object:
    """Escaping stops markup. This stops what would reorder the text, or not encode."""
    return value if isinstance(value, Markup) else printable(str(value))


def _asset(name: str) -> str:
    return (resources.files(_PACKAGE) / "assets" / name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
