"""Compilers, flags, the cache, and what is in a folder."""

import shutil
import sys

import pytest

import npuvet
from npuvet import NpuvetError
from npuvet.compilers.c import machines, objects
from npuvet.compilers.c.toolchain import Toolchain
from npuvet.jobs.models import Opener
from npuvet.link.site import Site
from tests.c import folders
from tests.c.folders import WEIGHTS, network, opened, write_weights


def test_the_cache_goes_by_content(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUVET_C_CACHE", str(cache := tmp_path / "cache"))
    (spy := tmp_path / "spy").write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/calls\nexec cc "$@"\n')
    spy.chmod(0o755)
    (tmp_path / "a.c").write_text('#include "a.h"\nint value = VALUE + MORE;')
    toolchain = Toolchain.chosen({"cc": str(spy)}, None)

    def build(value, more=0):
        (tmp_path / "a.h").write_text(f"#define VALUE {value}\n")
        made = objects.compile_to(tmp_path / "a.o", tmp_path / "a.c", toolchain, [f"-DMORE={more}"])
        return made.read_bytes(), (tmp_path / "calls").read_text().count(" -c ")

    first, _ = build(1)
    assert build(1) == (first, 1)
    for changed in (build(2)[0], build(1, more=1)[0]):
        assert changed != first
    assert build(1) == (first, 3)
    for entry in cache.iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    assert build(1) == (first, 4)


def test_a_changed_header_changes_the_network(source, trial, tmp_path):
    folder = network(tmp_path, "function")
    before = opened(folder, None, source)
    assert opened(folder, None, source).content == before.content
    write_weights(folder, WEIGHTS * 2)
    outcome = trial(opened(folder, None, source), "c", [])
    assert outcome.runs[0][0].tolist() == [list(WEIGHTS.sum(0) * 2)]


def test_a_compilers_error_is_shown_and_its_file_can_be_skipped(source, tmp_path, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-DFROM_VARIABLE -Wall -Werror")
    folder = network(tmp_path, "function")
    (folder / "examples").mkdir()
    (folder / "examples/bad.c").write_text("int broken = ;")
    for name in ("main.c", "bench.c"):
        (folder / name).write_text(
            "#if !defined FROM_VARIABLE || !defined FROM_OPTION\n#error flags\n#endif\n"
            "int board_init(void); int main(void) { return board_init(); }"
        )
    with pytest.raises(NpuvetError, match=r"(?s)bad\.c:1:14: error: expected.*skip=PATTERN"):
        opened(folder, "c:cflags=-DFROM_OPTION", source)
    assert opened(folder, "c:cflags=-DFROM_OPTION,skip=examples", source).inputs


def test_a_second_copy_of_the_network_is_not_passed_over(source, tmp_path):
    folder = network(tmp_path, "function")
    shutil.copy(folder / "function.c", folder / "data/old.c")
    with pytest.raises(NpuvetError, match=r"(?s)multiple definition of .entry.*skip="):
        opened(folder, None, source)


@pytest.mark.parametrize(("target", "package"), [("c", "gcc"), ("cortex-m", "gcc-arm-none-eabi")])
def test_a_missing_compiler_is_named_with_its_package(target, package, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NpuvetError, match=f"is not there.*apt-get install {package}"):
        opened(network(tmp_path, "stai"), target)


def test_a_missing_qemu_is_named(cortex_m, tmp_path):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nPATH= exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    with pytest.raises(NpuvetError, match="apt-get install qemu-system-arm"):
        Opener(cortex_m, None, Site(str(python)), 60).open(network(tmp_path, "stai"))


def test_the_hosts_compiler_and_flags_are_not_used_for_a_chip(cortex_m, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-DMINE")
    assert "-DMINE" in Toolchain.chosen({}, machines.chosen({})).flags
    monkeypatch.setenv("CC", "gcc")
    chosen = Toolchain.chosen({}, machines.chosen({}))
    assert (chosen.compiler, "-DMINE" in chosen.flags) == (["arm-none-eabi-gcc"], False)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"machine": "z80"}, "Choose from"),
        ({"ram": "lots"}, "64k"),
        ({"flash": "2m"}, "only lower"),
    ],
)
def test_a_chip_that_cannot_be_is_refused(options, problem):
    with pytest.raises(NpuvetError, match=problem):
        machines.chosen(options)


@pytest.mark.full
def test_a_firmwares_own_flags_replace_the_usual_ones(cortex_m, trial, tmp_path):
    model = opened(network(tmp_path, "tvm_stm32"), f"{cortex_m}:cflags=-mcpu=cortex-m0 -flto")
    assert trial(model, cortex_m, []).runs[0][0].tolist() == [list(WEIGHTS.sum(0))]
    flags = Toolchain.chosen({"cflags": "-mfloat-abi=soft"}, machines.chosen({})).flags
    assert {"-mcpu=cortex-m4", "-mfloat-abi=hard"} & set(flags) == {"-mcpu=cortex-m4"}


@pytest.mark.parametrize(
    ("attributes", "problem"),
    [
        ("Tag_CPU_arch: v8-M.mainline", "built for ARM v8-M.mainline"),
        ("Tag_FP_arch: FPv5/FP-D16 for ARMv8\nTag_ABI_HardFP_use: SP only", "machine=mps2-an500"),
    ],
)
def test_code_for_a_newer_cpu_is_refused_and_not_blamed(attributes, problem):
    with pytest.raises(NpuvetError, match=problem):
        machines.chosen({}).require_runs(attributes)


def test_a_folder_is_c_by_its_target_or_its_own_files(tmp_path):
    folder = network(tmp_path, "stai")
    cases = [(None, folder), (None, tmp_path), ("cortex-m", tmp_path), ("xnnpack", folder)]
    told = [Opener(target, None, Site(), 1).is_model(path) for target, path in cases]
    assert told == [True, True, True, False]


def test_a_folder_with_its_c_further_down_needs_no_target(source, tmp_path):
    (tmp_path / "net").mkdir()
    folders.network(tmp_path, "function").rename(tmp_path / "net/src")
    (tmp_path / "net/source.onnx").write_bytes(source.model.content)
    check = npuvet.check_models([tmp_path / "net"], reference=source)
    assert (check.target, check.ok) == ("c", True)
