"""ONNX Runtime or LiteRT, with a planted fault in how it keeps a model's state."""

import os
import time

import numpy as np

FORMATS = ["onnx", "tflite"]
FREE_AXES = True
THREADS = True

_LOADED = {}  # interpreters whose variables outlive their models


class Model:
    """The option `fault` names it, and `at` is the position from which it acts."""

    def __init__(self, content, options):
        self._fault, self._at = options.get("fault"), int(options.get("at", 0))
        self._runs, self._left, self._session = 0, None, None
        if content[4:8] == b"TFL3":
            from ai_edge_litert.interpreter import Interpreter

            self._interpreter = Interpreter(model_content=content)
            if self._fault == "keeps_variables":
                self._interpreter = _LOADED.setdefault(content, self._interpreter)
            self._interpreter.allocate_tensors()
            self._names = [each["name"] for each in self._interpreter.get_input_details()]
        else:
            os.environ["ORT_DISABLE_TELEMETRY"] = "1"
            import onnxruntime

            if self._fault == "op":
                content = content.replace(b"Softmax", b"Hardmax").replace(
                    b"ReduceMean", b"ReduceProd"
                )
            settings = onnxruntime.SessionOptions()
            settings.intra_op_num_threads = 1
            self._session = onnxruntime.InferenceSession(content, settings)
            self._names = [each.name for each in self._session.get_inputs()]

    def run(self, inputs):
        def named(*words):
            return [n for n, name in enumerate(self._names) if any(x in name for x in words)]

        self._runs += 1
        places, masks, caches = (
            named("position_ids", "input_pos"),
            named("mask"),
            named("past", "cache"),
        )
        if not (masks and caches and len(inputs) > 3):  # a cut of the model, or a stream
            return self._of_a_stream(inputs)
        start = int(inputs[places[0]].min()) if places else inputs[caches[0]].shape[-2]
        fault = self._fault
        is_due = start >= self._at
        if fault == "position" and is_due:
            inputs[places[0]] += 1
        if fault == "mask" and is_due:
            mask = inputs[masks[0]]
            mask[..., self._at] = 0 if mask.dtype.kind == "i" else mask.min()
        if fault == "reads_halves":
            for place in caches:
                inputs[place] = _halved(inputs[place])
        if fault == "crash" and is_due:
            os.abort()
        if fault == "one_shape" and start:
            raise NotImplementedError("it takes one shape")
        if fault == "slow":
            time.sleep(0.1 if not start else 0.001 * start)
        outputs = self._computed(inputs)
        return self._with_cache(outputs, start)

    def _with_cache(self, outputs, start):
        fault, caches = self._fault, [n for n, x in enumerate(outputs) if x.shape[-1] in (16, 64)]
        for place in caches:
            cache = outputs[place]
            if fault == "wraps" and start >= self._at:
                cache[..., start % self._at, :] = cache[..., start, :]
            if fault == "halves":
                outputs[place] = _halved(cache)
            if fault == "stops_growing" and start >= self._at:
                outputs[place] = cache[..., 1:, :]
            if fault == "nan" and start == self._at:
                cache[..., start, 0] = np.nan
            if fault == "stale" and not start and self._left:
                cache[..., 0, :] = self._left[place]
            if fault == "late" and self._runs > self._at:
                cache[..., 0, :] = 0
        self._left = {place: outputs[place][..., 0, :].copy() for place in caches}
        return outputs

    def _of_a_stream(self, inputs):
        outputs = self._computed(inputs)
        if self._fault == "leaks" and self._names[-1] == "h0" and len(outputs) == 2:
            outputs[1] *= np.float32(1 - 0.001 * (self._runs > self._at))
        if self._fault == "forgets" and self._runs == self._at:
            self._interpreter = _anew(self._interpreter)
        return outputs

    def _computed(self, inputs):
        if self._session:
            return self._session.run(None, dict(zip(self._names, inputs, strict=True)))
        for detail, array in zip(self._interpreter.get_input_details(), inputs, strict=True):
            self._interpreter.set_tensor(detail["index"], array)
        self._interpreter.invoke()
        return [
            self._interpreter.get_tensor(x["index"]) for x in self._interpreter.get_output_details()
        ]


def _halved(values):
    return values.astype(np.float16).astype(values.dtype)


def _anew(interpreter):
    made = type(interpreter)(model_content=interpreter._model_content)
    made.allocate_tensors()
    return made
