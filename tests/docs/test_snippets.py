"""The Python of each page runs as a script."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.pages import blocks
from tests.docs.supplies import supply

# They share an interpreter, to spare imports, and not this one, since one of them adds an op.
EACH = "import runpy, sys\nfor name in sys.argv[1:]: runpy.run_path(name, run_name='__main__')"


@pytest.mark.full
def test_each_page_s_python_runs(request):
    scripts = {}
    for block in blocks("python"):
        scripts[f"{block.page}.py"] = scripts.get(f"{block.page}.py", "") + block.text
    supply("".join(scripts.values()), request)
    for name, script in scripts.items():
        Path(name).write_text(re.sub(r"(duration|warmup)=\d+", r"\1=0.05", script))
    done = subprocess.run([sys.executable, "-c", EACH, *scripts], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
