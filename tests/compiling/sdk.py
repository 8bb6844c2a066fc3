"""A plug-in with a compile stage, around LiteRT's reference kernels.

Each option that ends in `_at` picks the dense layers of so many units, with `+` between numbers.
The file `LOG.txt`, for the option `log`, gets a line for each compilation and each load.
"""

import os
import signal
import sys
import time
import zlib

FORMATS = ["tflite"]


def interpreter(content):
    try:
        import ai_edge_litert.interpreter as litert
    except ImportError:
        import tflite_runtime.interpreter as litert
    kernels = litert.OpResolverType.BUILTIN_REF
    made = litert.Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    made.allocate_tensors()
    return made


def units_of(runtime):
    return [int(each["shape"][-1]) for each in runtime.get_output_details()]


def picked(options, key, units):
    return {int(number) for number in options.get(key, "0").split("+")} & set(units)


def note(options, *words):
    if "log" in options:
        with open(options["log"] + ".txt", "a") as file:
            print(*words, file=file)


def is_first_time(options):
    """Always, unless the option `once` names a file."""
    if "once" not in options:
        return True
    is_new = not os.path.exists(options["once"])
    open(options["once"], "a").close()
    return is_new


def compiler_versions():
    return {"sdk": os.environ["SDK_VERSION"]} if "SDK_VERSION" in os.environ else {}


def compile(content, options):
    try:
        runtime = interpreter(content)
    except ValueError as error:
        raise NotImplementedError(error) from None
    units = units_of(runtime)
    note(options, "compile", *units)
    print(f"compiling under Python {sys.version_info[0]}.{sys.version_info[1]}")
    with open(os.path.join(options["folder"], "graph.txt"), "w") as file:
        print(*units, file=file)
    if refused := picked(options, "refuse_at", units):
        name = runtime.get_output_details()[units.index(min(refused))]["name"]
        raise NotImplementedError(f"no kernel for {name if 'names' in options else 'a layer'}")
    if len(units) > int(options.get("most", 999)):
        raise NotImplementedError("the model is too large")
    if picked(options, "error_at", units) and is_first_time(options):
        raise KeyError("tile size")
    if picked(options, "crash_at", units) or len(picked(options, "clash_at", units)) == 2:
        os.kill(os.getpid(), signal.SIGSEGV)
    if picked(options, "hang_at", units):
        time.sleep(600)
    return zlib.compress(content)


class Model:
    def __init__(self, compiled, options):
        self.runtime, self.options = interpreter(zlib.decompress(compiled)), options
        self.units = units_of(self.runtime)
        note(options, "load", *self.units)

    def placement(self):
        left = picked(self.options, "leave_at", self.units)
        return ["dense"] * (len(self.units) - len(left)), ["dense"] * len(left)

    def run(self, inputs):
        options, units = self.options, self.units
        for number, port in enumerate(self.runtime.get_input_details()):
            self.runtime.set_tensor(port["index"], inputs[number])
        self.runtime.invoke()
        if wanted := options.get("await"):  # until that line is in the log
            while len(units) == 1 and wanted not in open(options["log"] + ".txt").read():  # noqa: SIM115
                time.sleep(0.01)
        if len(units) == 1 and picked(options, "overrun_at", units):  # harmless in a larger model
            os.kill(os.getpid(), signal.SIGSEGV)
        wrong = picked(options, "wrong_at", units)
        wrong |= picked(options, "wrong_alone_at", units if len(units) == 1 else ())
        pair = picked(options, "share_at", units)  # two layers that get one buffer
        if len(pair) == 2 and is_first_time(options):
            wrong.add(min(pair))
        outputs = [self.runtime.get_tensor(x["index"]) for x in self.runtime.get_output_details()]
        return [x[::-1] if x.shape[-1] in wrong else x for x in outputs]
