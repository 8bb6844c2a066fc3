"""Plays a vendor's program: run_model.py MODEL --input FILE... --output FILE...

Each file holds one tensor's bytes. The exit status is 3 for a model that it does not take.
"""

import argparse
import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter

parser = argparse.ArgumentParser()
parser.add_argument("model")
parser.add_argument("--input", nargs="+")
parser.add_argument("--output", nargs="+")
files = parser.parse_args()

try:
    runtime = Interpreter(files.model)
    runtime.allocate_tensors()
except (RuntimeError, ValueError) as error:
    print(error)
    sys.exit(3)
for port, path in zip(runtime.get_input_details(), files.input, strict=True):
    runtime.set_tensor(port["index"], np.fromfile(path, port["dtype"]).reshape(port["shape"]))
runtime.invoke()
for port, path in zip(runtime.get_output_details(), files.output, strict=True):
    runtime.get_tensor(port["index"]).tofile(path)
