"""Each reader on files that are empty, cut, of another kind, vast or no files at all."""

import json
import os
import random
import shutil
import zipfile

import numpy as np
import onnx
import pytest
from PIL import Image

from npuvet import Inputs, NpuvetError, Selection, run_ops, write_report
from npuvet.formats import reading
from npuvet.precision import Arithmetic
from npuvet.reference.cache import Cache
from npuvet.reference.inputs import loading
from npuvet.suites.catalog import find_case
from tests import networks
from tests.nbg import writer as nbg
from tests.opencl import specs
from tests.programs import dense
from tests.stress.forks import npuvet
from tests.xmodel import models as xmodels

CULPRIT = "check/culprits/m.tflite"
DAMAGES = {
    "empty": lambda path: os.truncate(path, 0),
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "of another kind": lambda path: path.write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256))),
    "nested": lambda path: path.write_bytes(b"[" * 200_000),
    "past the memory": lambda path: os.truncate(path, 1900 << 20),
    "past any limit": lambda path: os.truncate(path, 1 << 40),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
}


def add_files(home):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 12, 12, 3), np.uint8)
    values = pixels.view(np.int8)
    np.savez_compressed(home / "x.npz", values)
    values.tofile(home / "x.bin")
    (home / "x.pb").write_bytes(onnx.numpy_helper.from_array(values).SerializeToString())
    Image.fromarray(pixels[0]).save(home / "x.png")
    networks.of_case(home, dense(3), "onnx").rename(home / "m.onnx")
    (home / "m.xmodel").write_bytes(xmodels.network())
    (home / "m.nb").write_bytes(nbg.write(0x10009))
    shutil.copy(specs.EXAMPLES / "my_target.py", home / "t.py")
    specs.faulty(home, "sound")
    (home / "skips.txt").write_text("units=9\n")
    with zipfile.ZipFile(home / "a.whl", "w") as wheel:
        wheel.writestr("acuitylib/vsi_sdk.tar.gz", b"")


@pytest.mark.full(but=["m.tflite-*"])
@pytest.mark.parametrize(
    ("name", "command", "harmless"),
    [
        *((f"m.{x}", f"inspect m.{x}", ()) for x in ("tflite", "onnx", "xmodel", "nb")),
        *((f"x.{x}", f"run m.tflite --input x.{x}", ()) for x in ("npz", "pb", "bin")),
        *((f"x.{x}", f"run m.tflite --input x.{x}", ["past the memory"]) for x in ("npy", "png")),
        ("skips.txt", "check m.tflite --skips skips.txt", ["empty", "cut", "nested", "a pipe"]),
        ("t.py", "run m.tflite --input x.npy --target t.py", ["cut"]),
        ("spec.toml", "kernel spec.toml --list", ()),
        ("a.whl", "simulator a.whl", ()),
        ("soak/tracks.json", "bench m.tflite --baseline soak", ()),
        ("check/run.json", "check m.tflite --out check --resume", ()),
        (f"{CULPRIT}/culprit.json", f"shrink {CULPRIT}", ()),
    ],
)
def test_a_bad_file_is_refused_by_name(home, name, command, harmless):
    add_files(home)
    path, env = home / name, {"NPUVET_SIMULATOR": str(home / "simulator")}
    content = path.read_bytes()
    for damage in (each for each in DAMAGES if each not in harmless):
        DAMAGES[damage](path)
        ending = npuvet(*command.split(), cwd=home, env=env)
        path.rmdir() if path.is_dir() else path.unlink()
        path.write_bytes(content)
        assert ending.status == 2, damage
        assert name.removesuffix("/culprit.json") in ending.stderr, damage


def test_a_vast_library_is_not_read(home, delegate):
    os.truncate(shutil.copy(delegate.library, home / "network.so"), 1 << 40)
    assert "the limit is 2 GiB" in npuvet("inspect", "network.so", cwd=home).stderr


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.pb", "x.png"])
def test_changed_bytes_give_an_input_or_a_refusal(home, name):
    add_files(home)
    network, path, draw = reading.read(home / "m.tflite"), home / name, random.Random(0)
    content, refusals = path.read_bytes(), 0
    for _ in range(150):
        changed = bytearray(content)
        changed[draw.randrange(-80, 128)] = draw.choice([1, 12, 40, draw.randrange(256)])
        path.write_bytes(changed)
        try:
            (loaded,) = loading.load(network, Inputs(files=[path]))
            assert loaded.arrays[0].shape == (1, 12, 12, 3)
        except NpuvetError:
            refusals += 1
    assert refusals


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda track: track["latency"].update(p50_ms=float("nan")), "`p50_ms` is not a finite"),
        (lambda track: track.update(seconds=float("inf")), "`seconds` is not a finite"),
        (lambda track: track.update(compared_runs=10**400), "`compared_runs` is not"),
        (lambda track: track.pop("kinds"), "has no `kinds`"),
        (lambda track: track.pop("fallen_back"), "has no `fallen_back`"),
    ],
)
def test_a_track_with_a_figure_that_is_missing_or_no_number_is_refused(home, change, said):
    path = home / "soak/tracks.json"
    record = json.loads(path.read_text())
    change(record["tracks"][0])
    path.write_text(json.dumps(record))
    with pytest.raises(NpuvetError, match=f"tracks.json is damaged: .*{said}"):
        write_report(home / "soak")


def test_a_failure_that_has_lost_its_mark_does_not_pass(home):
    path = home / "check/results.jsonl"
    path.write_text(path.read_text().replace('"unexpected": true,', ""))
    with pytest.raises(NpuvetError, match="at line 1: a fail is not marked"):
        write_report(home / "check")


@pytest.mark.parametrize("damage", ["past any limit", "a pipe"])
def test_a_resume_refuses_a_journal_that_it_could_not_read_to_the_end(home, delegate, damage):
    DAMAGES[damage](home / "check/results.jsonl")
    command = "check", "m.tflite", "--count", 2, "--target", delegate(fault="truncate")
    ending = npuvet(*command, "--out", "check", "--resume", cwd=home)
    assert ending.status == 2
    assert "check/results.jsonl is " in ending.stderr


def test_another_commands_folder_is_not_resumed(home):
    with pytest.raises(NpuvetError, match="holds a soak"):
        run_ops(Selection(ids=[dense(3)]), out=home / "soak", resume=True)


@pytest.mark.parametrize("damage", ["past any limit", "a folder", "a pipe"])
def test_a_cache_entry_that_cannot_be_one_is_a_miss(tmp_path, damage):
    cache, built, arithmetic = Cache(tmp_path), find_case(dense(3)).build(), Arithmetic()
    expected = [built.bounds(run, arithmetic) for run in range(len(built.runs))]
    cache.get(b"", built, arithmetic, lambda: expected)
    (entry,) = tmp_path.iterdir()
    DAMAGES[damage](entry)
    assert cache.get(b"", built, arithmetic, lambda: expected) is expected
    assert list(tmp_path.iterdir()) == [entry]
