"""Gets an agent again, on a board that is out of reach or whose device is dead."""

from __future__ import annotations

import time

from npuvet.errors import NpuvetError
from npuvet.link.agent import Agent, Connection, LinkLostError

_FIRST_PATIENCE, _BOOT_PATIENCE = 1 / 5, 12  # times that for a link


def first_contact(connection: Connection) -> Agent:
    """A busy sshd turns logins away, but a board that never was there is likely a typing error."""
    return _patiently(connection, connection.site.patience * _FIRST_PATIENCE)


def reconnected(connection: Connection) -> tuple[Agent, bool]:
    """Also tells whether that took a recovery. Raises the NpuvetError of the last try."""
    site = connection.site
    try:
        return _patiently(connection, site.patience), False
    except LinkLostError as error:
        if not site.recover or error.is_refusal:
            raise
    with site.turn():
        try:
            return Agent(connection), True  # another process has seen to it
        except LinkLostError:
            return recovered(connection)[0], True


def recovered(connection: Connection) -> tuple[Agent, str]:
    """With what went wrong with the command, which may complain and yet do its job."""
    site = connection.site
    complaint = site.run_recovery()
    seconds = site.patience * (1 if complaint else _BOOT_PATIENCE)
    try:
        return _patiently(connection, seconds), complaint
    except NpuvetError as error:
        note = complaint or "--recover did not bring it back"
        raise type(error)(f"{error}\n{note}") from None


def _patiently(connection: Connection, seconds: float) -> Agent:
    """A board that has just booted may take logins before its driver is up."""
    deadline, pause = time.monotonic() + seconds, 0.1
    while True:
        try:
            return Agent(connection)
        except NpuvetError as error:
            is_refusal = isinstance(error, LinkLostError) and error.is_refusal
            if is_refusal or time.monotonic() + pause > deadline:
                raise
        time.sleep(pause)
        pause = min(2 * pause, 2)
