"""A target's options may hold commas, and only one target counts."""

import pytest
from hypothesis import given, strategies as st

from npuvet import NpuvetError
from npuvet.link.spec import TargetSpec
from tests import programs
from tests.programs import dense


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("onnxruntime:device_type=HETERO:GPU,CPU,a=1", {"device_type": "HETERO:GPU,CPU", "a": "1"}),
        ('onnxruntime:load_config={"a":1,"b":"x=2"}', {"load_config": '{"a":1,"b":"x=2"}'}),
        ("c:cflags=-Wl,--defsym=a=1,-s, cc = gcc", {"cflags": "-Wl,--defsym=a=1,-s", "cc": "gcc"}),
        ("delegate:path=a,b.so,,--fast=1,", {"path": "a,b.so", "--fast": "1"}),
        (r"delegate:path=a\,b=c.so", {"path": "a,b=c.so"}),
        ("command:run=x {model} a,b=c,files=npy", {"run": "x {model} a,b=c", "files": "npy"}),
        ("c:compile=x -D a,b=c,entry=f", {"compile": "x -D a,b=c", "entry": "f"}),
    ],
)
def test_a_comma_ends_an_option_only_before_a_key(text, options):
    assert dict(TargetSpec.parse(text).options) == options


def test_a_mistyped_key_is_still_an_error():
    with pytest.raises(NpuvetError, match="no option 'thread'"):
        TargetSpec.parse("xnnpack:threads=2,thread=3")


VALUES = st.lists(st.sampled_from([*"a,= {", "files", "cc"])).map("".join).map(str.strip)


@given(st.sampled_from(["delegate:path:core", "command:run:files", "c:cflags:cc"]), VALUES, VALUES)
def test_a_target_is_written_as_it_is_read(form, first, second):
    name, *keys = form.split(":")
    spec = TargetSpec(name, tuple(zip(keys, [f"x{first}", second], strict=True)))
    assert TargetSpec.parse(str(spec)) == spec


@pytest.mark.parametrize(("words", "warns"), [(["-t", "onnx-ref"], True), ([], False)])
def test_a_target_that_is_ignored_gets_a_warning(words, warns):
    done = programs.npuvet("ops", dense(3), *words, "--target=litert-ref")
    assert (done.returncode, "on litert-ref" in done.stdout) == (0, True)
    assert ("only the last --target" in done.stderr) is warns
