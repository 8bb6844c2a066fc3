"""What is the same for every case of a run: the format, the arithmetic and the tolerance."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from npuvet import formats
from npuvet.formats.format import Format
from npuvet.formats.model import Model
from npuvet.graph import Graph
from npuvet.judge.expectations import Criteria, read_precision
from npuvet.link.spec import TargetSpec
from npuvet.ops.spec import SingleOpSpec
from npuvet.precision import Arithmetic, Precision
from npuvet.reference.answer import NOISY_RUNS, ReferenceOptions
from npuvet.reference.cache import Cache
from npuvet.suites.built_case import BuiltCase
from npuvet.suites.case import Case
from npuvet.suites.graphs.case import GraphCase
from npuvet.suites.pack import PackCase

if TYPE_CHECKING:
    from npuvet.compilers.kernel.spec import Spec

_OLD_COMMA = "%2C"  # as the path of a spec has it in the runs of the first release


@dataclass(frozen=True)
class RunConfig:
    format: Format = formats.DEFAULT
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    tolerance: float = 0
    cache: Cache | None = None
    spec: Spec | None = None
    """The user's kernels, which then run the cases."""
    hybrid: bool = False
    free_axes: bool = True
    """Whether the target can run one model at several shapes."""
    pack: int = 1
    """The most cases that go into one model."""

    @classmethod
    def of(cls, criteria: Criteria, cache: Cache | None = None) -> RunConfig:
        arithmetic = Arithmetic(read_precision(criteria.precision))
        return cls(
            arithmetic=arithmetic, tolerance=criteria.tolerance, cache=cache, hybrid=criteria.hybrid
        )

    @classmethod
    def for_cases(
        cls, target: TargetSpec, criteria: Criteria, cache: Cache | None = None
    ) -> RunConfig:
        """A spec's precision stands in for the default."""
        if (spec := spec_of(target)) and read_precision(criteria.precision) is Precision.FP32:
            criteria = replace(criteria, precision=spec.precision.value)
        return replace(cls.of(criteria, cache).for_target(target), spec=spec)

    def for_target(self, target: TargetSpec) -> RunConfig:
        arithmetic = replace(
            self.arithmetic, via_float=target.via_float, saturates=target.format.saturates
        )
        free_axes = target.kind.free_axes and not target.fixes_sizes
        return replace(self, format=target.format, arithmetic=arithmetic, free_axes=free_axes)

    def reference_options(self, noisy_runs: int = NOISY_RUNS) -> ReferenceOptions:
        return ReferenceOptions(self.arithmetic, self.tolerance, noisy_runs, hybrid=self.hybrid)

    def exclusion(self, case: Case) -> str | None:
        """Why a case cannot be tried, if that is known before it is built."""
        if isinstance(case, GraphCase) and case.graph.free and not self.free_axes:
            return "the target runs a model at one shape only"
        if case.impossible:
            return case.impossible
        if isinstance(case, PackCase):
            lack = "kernels cannot be packed" if self.format.is_compiled else None
            return next(filter(None, map(self.exclusion, case.members)), lack)
        if self.spec:
            return self.spec.exclusion(case)
        return self.format.lack(case.spec.kind) if isinstance(case.spec, SingleOpSpec) else None

    def build(self, case: Case) -> BuiltCase:
        return self.spec.build(case, self.arithmetic.precision) if self.spec else case.build()

    def model(self, case: Case, graph: Graph) -> Model:
        """Raises InexpressibleError if the target has no way to be given it."""
        if isinstance(case, PackCase):
            return self.format.pack([(x.graph, self.format.write(x.graph)) for x in case.parts])
        if self.spec:
            return self.spec.model(case, graph, self.arithmetic.precision)
        return self.format.write(graph, self.arithmetic.precision)


def spec_of(target: TargetSpec) -> Spec | None:
    path = dict(target.options).get("spec") if target.format.is_kernels else None
    if path is None:
        return None
    from npuvet.compilers.kernel.spec import Spec  # which most runs need not spend time on

    return Spec(Path(path.replace(_OLD_COMMA, ",")))
