"""Boards for tests: each is a real sshd on loopback, with the rack's own keys."""

import contextlib
import getpass
import os
import shlex
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
STAND_IN = str(Path(__file__).with_name("stand_in.py"))


class Rack:
    """The `ssh` in its folder's `bin` is the system's, with the rack's configuration."""

    def __init__(self, folder, names="abc"):
        self.folder = folder
        for key in ("host", "user", "stranger"):
            subprocess.run(
                ["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        if os.geteuid() == 0:  # the empty folder into which sshd locks a login
            Path("/run/sshd").mkdir(exist_ok=True)
        self.boards = [Board(folder, name) for name in names]
        host, stranger = ((folder / f"{key}.pub").read_text() for key in ("host", "stranger"))
        (folder / "known_hosts").write_text(f"host {host}impostor {stranger}")
        hosts = "".join(f"Host {board.name}\n  Port {board.port}\n" for board in self.boards)
        (folder / "config").write_text(
            f"{hosts}Host impostor\n  Port {self.boards[0].port}\n  HostKeyAlias impostor\n"
            f"Host *\n  HostName 127.0.0.1\n  HostKeyAlias host\n  StrictHostKeyChecking yes\n"
            f'  IdentityFile "{folder}/user"\n  IdentitiesOnly yes\n  IdentityAgent none\n'
            f'  UserKnownHostsFile "{folder}/known_hosts"\n  GlobalKnownHostsFile none\n'
            "  KexAlgorithms curve25519-sha256\n  RequestTTY force\n"
        )
        self.bin = folder / "bin"
        self.bin.mkdir()
        ssh = shlex.join([shutil.which("ssh"), "-F", str(folder / "config")])
        (self.bin / "ssh").write_text(f'#!/bin/sh\nexec {ssh} "$@"\n')
        (self.bin / "ssh").chmod(0o755)

    def close(self):
        for board in self.boards:
            board.power_off()


class Board:
    def __init__(self, rack, name):
        self.name, self.address, self._server = name, f"ssh://{name}", None
        self.home = rack / name
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._config = rack / f"sshd-{name}"
        self._config.write_text(
            f'ListenAddress 127.0.0.1:{self.port}\nHostKey "{rack}/host"\nPidFile none\n'
            f'AuthorizedKeysFile "{rack}/user.pub"\nAllowUsers {getpass.getuser()}\n'
            "StrictModes no\nUsePAM no\nPasswordAuthentication no\nPermitUserRC no\n"
            "KbdInteractiveAuthentication no\nDisableForwarding yes\n"
            f'SetEnv "HOME={self.home}" "TMPDIR={self.home}/tmp" OPENBLAS_NUM_THREADS=1\n'
        )

    @property
    def is_on(self):
        return self._server is not None

    def reset(self):
        self.drop()
        shutil.rmtree(self.home, ignore_errors=True)
        (self.home / "tmp").mkdir(parents=True)
        if self._server is None:
            self.power_on()

    def power_on(self):
        command = [SSHD, "-D", "-e", "-f", self._config]
        self._server = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        while self._server.poll() is None:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.01)
        raise RuntimeError(subprocess.run(command, capture_output=True, text=True).stderr)

    def power_off(self):
        if self._server:
            self._server.send_signal(signal.SIGSTOP)
            self.drop()
            self._server.kill()
            self._server.wait()
            self._server = None

    def drop(self, how=signal.SIGKILL):
        """Ends each connection from the server's side. With SIGSTOP, they only fall silent."""
        for pid in _children(self._server.pid) if self._server else ():
            for each in (pid, *(x for x in _children(pid) if _name(x).startswith("sshd"))):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(each, how)


def _children(pid):
    found = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(status.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(status.parent.name))
    return found


def _name(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text()
    return ""
