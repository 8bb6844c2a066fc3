"""The `case` job: write one case's model, inputs and expected values."""

from __future__ import annotations

import os
from pathlib import Path

from npuvet import formats
from npuvet.errors import NpuvetError
from npuvet.files import StrPath, drafted
from npuvet.jobs import given
from npuvet.judge.expectations import read_precision
from npuvet.precision import Arithmetic
from npuvet.runner.case_files import case_files
from npuvet.runner.config import RunConfig
from npuvet.suites.catalog import find_case


@given.public
def write_case(
    case_id: str, out: StrPath, *, precision: str = "fp32", format: str = "tflite"
) -> list[Path]:
    """Write a case into a folder, and return the files. It overwrites none."""
    written = formats.writable(format.lower())
    arithmetic = Arithmetic(read_precision(precision), written.via_float)
    files = case_files(find_case(case_id), RunConfig(written, arithmetic))
    paths = [Path(out, name) for name in files]
    for path in filter(os.path.exists, paths):
        raise NpuvetError(f"{path} already exists. Use another --out.")
    with drafted(Path(out)) as draft:
        for name, content in files.items():
            (draft / name).write_bytes(content)
    return paths
