"""The two tiers: a fixed sample of the tests by default, and all of them with NPUVET_ALL_TESTS=1.

`@pytest.mark.full` keeps a test out of the sample, and `@pytest.mark.full(but=[...])` keeps out all
of its parameters but those whose ids match these patterns. `sample` thins a sweep within a test.
"""

import os
from collections import defaultdict
from fnmatch import fnmatchcase

import pytest

IS_FULL = os.environ.get("NPUVET_ALL_TESTS", "") not in ("", "0")


def sample(items, by):
    """All the items in the full tier, and otherwise the first for each value of `by(item)`."""
    if IS_FULL:
        return list(items)
    firsts = {}
    for item in items:
        firsts.setdefault(by(item), item)
    return list(firsts.values())


def pytest_configure(config):
    config.addinivalue_line("markers", "full(but=()): only in the full tier, but for these ids")


@pytest.hookimpl(tryfirst=True)  # before -k has taken any parameter away
def pytest_collection_modifyitems(config, items):
    parameters = defaultdict(list)
    for item in items:
        if item.get_closest_marker("full") and not _is_named(item, config):
            parameters[item.nodeid.partition("[")[0]].append(item)
    left_out = {item for each in parameters.values() for item in _outside_the_sample(each)}
    if not IS_FULL:
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


def _is_named(item, config):
    """Whether the command line has its node id, with or without the parameters."""
    for path, _, name in (word.partition("::") for word in config.args):
        is_its_name = name in (item.name, item.originalname)
        if is_its_name and item.path.samefile(config.invocation_params.dir / path):
            return True
    return False


def _outside_the_sample(items):
    """Of the parameters of one test."""
    ids = {item: item.name.partition("[")[2][:-1] for item in items}
    kept = set()
    for pattern in items[0].get_closest_marker("full").kwargs.get("but", ()):
        matches = {item for item in items if fnmatchcase(ids[item], pattern)}
        if not matches:
            raise pytest.UsageError(f"no parameter of {items[0].originalname} matches {pattern!r}")
        kept |= matches
    return set(items) - kept
