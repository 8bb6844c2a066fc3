"""ONNX Runtime as a plug-in, which is slow or large in the way that its options say."""

import json
import os
import time
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

FORMATS = ["onnx"]
FREE_AXES = True


class Model:
    """Each run takes `ms`, and `more` if the model has `op`, on every nth run, or at `length`."""

    def __init__(self, model, options):
        time.sleep(float(options.get("load", 0)) / 1000)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, settings)
        self._options, self._runs = options, 0
        self._has_op = options.get("op", "no such op").encode() in model
        self._held = np.ones(int(options.get("megabytes", 0)) * 10**6, np.uint8)
        if "told" in options:
            self.profile = lambda: json.loads(Path(options["told"]).read_text())

    def run(self, inputs):
        options, self._runs = self._options, self._runs + 1
        is_slow = self._has_op or not self._runs % int(options.get("every", 10**9))
        is_slow |= inputs[0].shape[1] >= int(options.get("length", 10**9))
        time.sleep((float(options.get("ms", 0)) + is_slow * float(options.get("more", 0))) / 1000)
        names = [each.name for each in self._session.get_inputs()]
        return self._session.run(None, dict(zip(names, inputs, strict=True)))
