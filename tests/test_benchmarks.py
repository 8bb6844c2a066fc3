"""The benchmarks are too slow for the tests, but must not fall behind the code that they call."""

import importlib
import pkgutil

import benchmarks
from benchmarks.__main__ import NAMES
from benchmarks.release import differences


def test_every_benchmark_imports_and_is_run_by_the_one_command():
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    modules = {name: importlib.import_module(f"benchmarks.{name}") for name in names}
    programs = {name for name, module in modules.items() if hasattr(module, "main")}
    assert programs == {*NAMES, "__main__"}


def test_a_changed_verdict_and_a_lost_id_differ_from_the_release_and_a_new_id_does_not():
    then, now = {"a": "pass", "b": "fail", "c": "pass"}, {"a": "pass", "b": "pass", "d": "fail"}
    assert differences(then, now) == {"b: fail then, pass now", "c: pass then, absent now"}
