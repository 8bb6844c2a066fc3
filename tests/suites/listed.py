"""The quick suite's ops and blocks, listed once for all tests and only when one needs it."""

import functools

from npuvet.suites import design


@functools.cache
def quick():
    return tuple(design.quick(0))


@functools.cache
def quick_of(op):
    return tuple(case for case in quick() if case.op == op)
