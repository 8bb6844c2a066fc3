"""A device for boards and clusters: LiteRT, with the troubles that files in `home` ask for.

`wrong` spoils each output. `dead` makes each load fail. `fatal` holds a number of units, at which
a dense layer leaves the device dead. `stall` holds one at which it waits, and says so in `stalled`.
`chatty` makes each load print its units.
"""

import os
import time
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter, OpResolverType

FORMATS = ["tflite"]
THREADS = True


class Model:
    def __init__(self, content, options):
        self.home = Path(os.environ.get("STAND_IN_HOME") or Path.home())
        self.sleep = float(options.get("sleep", 0))
        if (self.home / "dead").exists():
            raise RuntimeError("no such device")
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self.runtime = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
        self.runtime.allocate_tensors()
        self.is_wrong = (self.home / "wrong").exists()
        units = str(self.runtime.get_output_details()[0]["shape"][-1:].sum())
        if (self.home / "chatty").exists():
            print(f"{units} units")
        if self._holds("fatal", units):
            (self.home / "dead").touch()
            os.abort()
        if self._holds("stall", units):
            (self.home / "stalled").touch()
        while self._holds("stall", units):
            time.sleep(0.02)

    def _holds(self, name, units):
        try:
            return (self.home / name).read_text() in (units, "any")
        except FileNotFoundError:
            return False

    def placement(self):
        return ["the model"], []

    def run(self, inputs):
        for port, array in zip(self.runtime.get_input_details(), inputs, strict=True):
            self.runtime.set_tensor(port["index"], array)
        self.runtime.invoke()
        time.sleep(self.sleep)
        outputs = [self.runtime.get_tensor(x["index"]) for x in self.runtime.get_output_details()]
        return [x // 2 for x in outputs] if self.is_wrong else outputs
