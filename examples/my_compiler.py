"""A vendor's SDK as a target: it compiles on the host, and runs on the device. Here it is IREE."""

import hashlib
import subprocess
from pathlib import Path

FORMATS = ["onnx"]


def compiler_versions():
    """Optional. With it, later runs reuse what was compiled, so it must change with each build."""
    said = subprocess.check_output(["iree-compile", "--version"])
    return {"sdk": hashlib.sha256(said).hexdigest()[:12]}


def compile(content, options):
    folder = Path(options["folder"])  # a failed case keeps what is in it
    (folder / "model.onnx").write_bytes(content)
    subprocess.run(["iree-import-onnx", "model.onnx", "-o", "model.mlir"], cwd=folder, check=True)
    flags = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=vmvx"]
    done = subprocess.run(["iree-compile", "model.mlir", *flags], cwd=folder, capture_output=True)
    if b"failed to legalize" in done.stderr:
        raise NotImplementedError("the SDK lacks an op of this model")
    done.check_returncode()
    return done.stdout


class Model:
    def __init__(self, compiled, options):
        import iree.runtime  # in here, since only the device needs it

        self.module = iree.runtime.load_vm_flatbuffer(compiled, driver="local-sync")
        self.name = next(x for x in self.module.vm_module.function_names if "$" not in x)

    def run(self, inputs):
        outputs = self.module[self.name](*inputs)
        return [x.to_host() for x in (outputs if isinstance(outputs, tuple) else [outputs])]
