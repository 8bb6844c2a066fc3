"""With this folder on PYTHONPATH, the real OpenVINO provider acts as it does on an NPU whose
compiler fails at Tanh: it runs the node on the CPU and keeps it, unless fallback is disabled."""

import contextlib
import importlib
import sys
from pathlib import Path

sys.path.remove(str(Path(__file__).parent))
del sys.modules[__name__]
runtime = importlib.import_module(__name__)


class InferenceSession(runtime.InferenceSession):
    def __init__(self, model, settings, *arguments, **options):
        is_strict = False
        with contextlib.suppress(RuntimeError):
            is_strict = settings.get_session_config_entry("session.disable_cpu_ep_fallback") == "1"
        if is_strict and b"Tanh" in model:
            raise RuntimeError("[OpenVINO-EP] Exception while Loading Network for graph")
        super().__init__(model, settings, *arguments, **options)


runtime.InferenceSession = InferenceSession
