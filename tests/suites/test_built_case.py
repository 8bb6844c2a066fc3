"""A built case's right answers do not depend on how they are asked for."""

import numpy as np

from npuvet.precision import Arithmetic
from tests.suites.listed import quick
from tests.tiers import sample


def test_the_bounds_of_all_runs_together_are_those_of_each_alone():
    for case in sample(quick()[:500], lambda case: (case.op, case.recipe.dtype)):
        built = case.build()
        every = built.every_bounds(Arithmetic())
        assert len(every) == len(built.runs)
        for run, together in enumerate(every):
            for one, other in zip(together, built.bounds(run, Arithmetic()), strict=True):
                np.testing.assert_array_equal(one.low, other.low, case.id, strict=True)
                np.testing.assert_array_equal(one.high, other.high, case.id, strict=True)
