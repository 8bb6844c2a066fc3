"""What an install gets: every file of the package, and a way to add each extra."""

import ast
import importlib
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import npuvet
from npuvet.device.extras import EXTRAS
from npuvet.device.target import UnavailableError, require

ROOT = Path(__file__).parents[1]


@pytest.mark.full
def test_the_wheel_holds_every_source_file(tmp_path):
    pytest.importorskip("hatchling", reason="the test extra installs it")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        held = {name for name in wheel.namelist() if name.startswith("npuvet/")}
    files = (x for x in ROOT.glob("src/npuvet/**/*") if x.is_file() and x.suffix != ".pyc")
    assert held == {file.relative_to(ROOT / "src").as_posix() for file in files}


def test_the_packages_that_errors_name_are_those_of_the_extras():
    toml = pytest.importorskip("tomllib" if sys.version_info >= (3, 11) else "tomli")
    extras = toml.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

    def packages(extra):
        for each in map(Requirement, extras[extra]):
            if each.name == "npuvet":
                yield from (package for inner in each.extras for package in packages(inner))
            else:
                yield f"{each.name}{each.specifier}"

    assert {extra: list(packages(extra)) for extra in EXTRAS} == EXTRAS
    small = EXTRAS.keys() - {"iree", "tosa", "tosa-vulkan", "tvm", "vela"}
    assert {package for extra in small for package in EXTRAS[extra]} == set(packages("all"))


def test_a_missing_runtime_names_the_command_for_this_python():
    with pytest.raises(UnavailableError) as error:
        require("no_such_runtime", "openvino")
    command = shlex.split(str(error.value).split("`")[1])
    assert command == [sys.executable, "-m", "pip", "install", "onnx>=1.16", "openvino>=2025"]


def test_type_checkers_see_the_public_names_where_they_are():
    tree = ast.parse(Path(npuvet.__file__).read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    homes = {name.asname: node.module for node in imports for name in node.names if name.asname}
    assert sorted(homes) == npuvet.__all__
    for name, module in homes.items():
        assert getattr(npuvet, name) is getattr(importlib.import_module(module), name)
