"""Checks out another revision beside this one, with this one's packages and its own npuvet."""

import argparse
import contextlib
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "ee39a63"


def parser_for(name, description):
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    parser.add_argument("--revision", default=RELEASE, help=f"what to compare with: {RELEASE}")
    return parser


@contextlib.contextmanager
def checked_out(revision):
    """Its root, which has a `.venv` as `make` leaves one."""
    archive = subprocess.run(["git", "archive", revision], cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"This clone has no revision {revision}. Fetch it, or give another --revision.")
    with tempfile.TemporaryDirectory(prefix="npuvet-revision-") as name:
        (root := Path(name, "checkout").resolve()).mkdir()
        subprocess.run(["tar", "-x", "-C", root], input=archive.stdout, check=True)
        if (shared := ROOT.with_name("shared")).exists():
            root.with_name("shared").symlink_to(shared)
        _borrow_packages(root)
        for each, python in ((root, python_of(root)), (ROOT, sys.executable)):
            _prepare(each, python)
        yield root


def python_of(root):
    return root / ".venv/bin/python"


def _borrow_packages(root):
    """Python reads no .pth file in a folder that one names, so this checkout's source stays out."""
    venv.create(root / ".venv", symlinks=True)
    (packages,) = root.glob(".venv/lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(f"{root / 'src'}\n{sysconfig.get_path('purelib')}\n")
    ours, theirs = Path(sysconfig.get_path("scripts")), python_of(root).parent
    for program in (x for x in ours.iterdir() if x.is_file() and not (theirs / x.name).exists()):
        if (content := program.read_bytes()).startswith(b"#!"):
            (theirs / program.name).write_bytes(content.replace(bytes(ours), bytes(theirs)))
            (theirs / program.name).chmod(0o755)
        else:
            (theirs / program.name).symlink_to(program)


def _prepare(root, python):
    """Neither side pays for its bytecode, and neither runs the other's source."""
    subprocess.run([python, "-m", "compileall", "-q", root / "src"], check=True)
    found = subprocess.check_output([python, "-c", "import npuvet; print(npuvet.__file__)"])
    if not Path(found.decode().strip()).resolve().is_relative_to(root):
        sys.exit(f"{python} does not import the npuvet in {root}. Unset PYTHONPATH.")
