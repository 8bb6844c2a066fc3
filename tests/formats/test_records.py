"""What is known of a format stands in its record, and nowhere else."""

import ast
from pathlib import Path

import pytest

from npuvet.device.extras import EXTRAS
from npuvet.device.targets import NAMES, built_in
from npuvet.formats import FORMATS

SOURCE = Path(__file__).parents[2] / "src/npuvet"


def name_tests(text):
    """The lines that compare something called a format with a format's name."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Compare) and "format" in ast.unparse(node):
            constants = (x.value for x in ast.walk(node) if isinstance(x, ast.Constant))
            if any(value in FORMATS for value in constants):
                yield node.lineno


def test_no_host_code_tests_a_formats_name():
    """An agent has no Format, so a target that takes two must tell them by name."""
    assert list(name_tests('a = 1\nb = model.format.name in ("onnx", "x")')) == [2]
    paths = [path for path in SOURCE.rglob("*.py") if SOURCE / "device" not in path.parents]
    assert [(path, line) for path in paths for line in name_tests(path.read_text())] == []


@pytest.mark.parametrize("format", FORMATS.values(), ids=str)
def test_a_formats_record_names_what_is_there(format):
    package = SOURCE / "formats" / format.name
    assert (package / "reader.py").exists() == bool(format.suffixes)
    assert (package / "writer.py").exists() == bool(format.suite)
    assert not format.extra or format.extra in EXTRAS
    for target in (format.target, *format.reference_runtimes):
        assert format.name in built_in(target.partition(":")[0]).formats


def test_every_format_that_a_target_takes_has_a_record():
    assert {name for target in NAMES for name in built_in(target).formats} == set(FORMATS)
