"""Writes the manual's tables of ops from the code. `make docs` runs it.

A page has each table between `<!-- generated: NAME -->` and `<!-- end -->`. The text of a cell is
the paragraph of a docstring that starts with `Words:`, `Integers:` or `Floats:`.
"""

import dataclasses
import enum
import functools
import re
from collections import defaultdict
from pathlib import Path

from npuvet.formats.model import InexpressibleError
from npuvet.formats.onnx import writer as onnx
from npuvet.formats.tflite import writer as tflite
from npuvet.ops import SPECS
from npuvet.ops.spec import SingleOpSpec
from npuvet.suites import design, words
from npuvet.suites.catalog import suite_cases

DOCS = Path(__file__).parents[1] / "docs"
GENERATED = re.compile(r"<!-- generated: (\w+) -->.*?<!-- end -->", re.DOTALL)
OPS = {name: spec for name, spec in SPECS.items() if issubclass(spec, SingleOpSpec)}


def marked(name):
    """A table as a page has it."""
    return f"<!-- generated: {name} -->\n\n{TABLES[name]()}\n\n<!-- end -->"


def _table(heads, rows):
    """`rows` has the cells of each op. Ops whose cells are the same share a row."""
    ops = defaultdict(list)
    for op, cells in rows.items():
        ops[cells].append(f"`{op}`")
    lines = [heads, *((", ".join(names), *cells) for cells, names in ops.items())]
    head, *body = ("| " + " | ".join(line) + " |" for line in lines)
    return "\n".join([head, "|---" * len(heads) + "|", *body])


def _paragraph(documented, label):
    paragraphs = (" ".join(x.split()) for x in (documented.__doc__ or "").split("\n\n"))
    texts = (x.removeprefix(f"{label}: ") for x in paragraphs if x.startswith(f"{label}: "))
    return re.sub("^[a-z]", lambda first: first[0].upper(), next(texts, ""))


def _word(field):
    if field.default is dataclasses.MISSING:
        return f"`{field.name}`"
    others = type(field.default) if isinstance(field.default, enum.Enum) else ()
    others = [f"`{x.value}`" for x in others if x is not field.default]
    word = f"`{field.name}={words.spelled(field.default)}`"
    is_listed = others and field.name != "activation"  # which many ops have, and the page explains
    return f"{word} (or {', '.join(others)})" if is_listed else word


def _words(specs, head):
    def cells(spec):
        notes = filter(None, (_paragraph(base, "Words") for base in reversed(spec.__mro__)))
        return ", ".join(_word(x) for x in dataclasses.fields(spec)), " ".join(notes)

    return _table((head, "words", "notes"), {name: cells(spec) for name, spec in specs.items()})


@functools.cache
def _cases(op):
    """The op's smallest cases in `quick` that between them have each type and word."""
    chosen = {}
    cases = design.of_op(OPS[op], 0)
    for case in sorted(cases, key=lambda case: case.spec.work):
        for word in words.spell(case.spec):
            chosen.setdefault((case.recipe.dtype, re.sub(r"=[-\dx.]+$", "", word)), case)
    return list(dict.fromkeys(chosen.values()))


def _lacks(op, writer):
    """Of all the ops that compute as it does, since a word may be drawn only for one of them."""
    lacks = set()
    for case in (x for other in OPS if OPS[other].kind is OPS[op].kind for x in _cases(other)):
        try:
            writer.write(case.build().graph)
        except InexpressibleError as error:
            lacks.add(re.sub(r"^\w+ has no | [A-Z_\d]+$", "", str(error)))
    return "; ".join(sorted(lacks))


def _formats():
    def cells(op):
        types = ", ".join(dtype.value for dtype in OPS[op].types)
        return types, _lacks(op, tflite), _lacks(op, onnx)

    return _table(("op", "types", "TFLite has no", "ONNX has no"), {op: cells(op) for op in OPS})


def allowance(kind, method, label):
    """From the class that computes it: in `method`, or else in `bounds`."""
    for own in map(vars, kind.__mro__):
        for name in (name for name in (method, "bounds") if name in own):
            if text := _paragraph(own[name], label):
                return text.replace("{units}", f"{getattr(kind, 'units', 0):g}")
        if method in own:
            break
    raise LookupError(f"the docstring of {kind.__name__}.{method} needs a paragraph `{label}: ...`")


@functools.cache
def _gives_floats(op):
    """Whether its output is of a float type, for a case of each type."""
    cases = {case.recipe.dtype: case for case in reversed(_cases(op))}.values()
    return {case.build().graph.outputs[0].dtype.is_float for case in cases}


def _allowances(head, method, label, of_floats):
    ops = (op for op in OPS if of_floats in _gives_floats(op))
    return _table(("op", head), {op: (allowance(OPS[op].kind, method, label),) for op in ops})


def _counts():
    return (
        f"There are {len(OPS)} ops and {len(SPECS) - len(OPS)} blocks. "
        f"`quick` has {len(suite_cases('quick')):,} cases, and `full` has {len(design.full(0)):,}."
    )


TABLES = {
    "counts": _counts,
    "words": lambda: _words(OPS, "op"),
    "blocks": lambda: _words({k: x for k, x in SPECS.items() if k not in OPS}, "block"),
    "formats": _formats,
    "integers": lambda: _allowances("allowance, in steps", "allowance", "Integers", False),
    "floats": lambda: _allowances("error", "float_error", "Floats", True),
}

if __name__ == "__main__":
    for page in sorted(DOCS.glob("*.md")):
        page.write_text(GENERATED.sub(lambda found: marked(found[1]), page.read_text()))
