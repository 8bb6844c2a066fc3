"""ONNX Runtime's profiler."""

from __future__ import annotations

import json
import os
import tempfile
from typing import Any

from ..profile import Kernel, Profile
from . import providers

_SUFFIX = "_kernel_time"
_TRANSFERS = ("MemcpyFromHost", "MemcpyToHost", "ReorderInput", "ReorderOutput")
_WITH_BODIES = ("If", "Loop", "Scan")


class Profiler:
    def __init__(self, provider: str) -> None:
        self._folder, self._provider = tempfile.TemporaryDirectory(), provider
        self._graph = os.path.join(self._folder.name, "optimized.onnx")

    def set_up(self, settings: Any) -> None:
        settings.enable_profiling = True
        settings.profile_file_prefix = os.path.join(self._folder.name, "profile")
        # A fused node is known only by the tensors that it makes. A compiled one cannot be saved.
        if self._provider == providers.CPU:
            settings.optimized_model_filepath = self._graph
            key = "session.optimized_model_external_initializers_file_name"
            settings.add_session_config_entry(key, "weights")

    def read(self, session: Any) -> Profile:
        with open(session.end_profiling(), encoding="utf-8", errors="replace") as file:
            events = json.load(file, strict=False)
        parts: Any = getattr(session, "get_provider_graph_assignment_info", list)()
        groups = [
            [node.name for node in part.get_nodes()]
            for part in parts
            if part.ep_name == self._provider != providers.CPU
        ]
        runs: list[list[Any]] = [[]]
        for event in events:
            if event["name"] == "model_run":
                runs.append([])
            elif event["cat"] == "Node" and event["name"].endswith(_SUFFIX):
                if event["args"]["op_name"] in _WITH_BODIES:  # it ends after the nodes inside it
                    runs[-1] = [each for each in runs[-1] if each["ts"] < event["ts"]]
                runs[-1].append(event)
        graph = b""
        if os.path.exists(self._graph):
            with open(self._graph, "rb") as saved:
                graph = saved.read()
        return Profile([self._kernels(run, groups) for run in runs[1:-1]], graph)

    def _kernels(self, events: list[Any], groups: list[list[str]]) -> list[Kernel]:
        """A provider that compiles makes one node of each group, and names it for itself."""
        kernels, left = [], iter(groups)
        for event in events:
            name, kind = event["name"][: -len(_SUFFIX)], event["args"]["op_name"]
            is_own = event["args"]["provider"] == self._provider
            is_compiled = is_own and name.startswith(self._provider)
            kernel = Kernel(
                name=name,
                kind=kind,
                ms=event["dur"] / 1000,
                names=next(left, []) if is_compiled else [name],
                is_on_cpu=not is_own,
                is_transfer=kind in _TRANSFERS,
            )
            kernels.append(kernel)
        return kernels
