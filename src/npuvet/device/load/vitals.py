"""What an agent's process holds, and how hot its machine is."""

from __future__ import annotations

import contextlib
import glob
import os
import resource

_SENSORS = ("thermal/thermal_zone*/temp", "hwmon/hwmon*/temp*_input")
_HOTTEST = 200  # degrees; a sensor that is not wired up reads far more, or below zero


def held() -> dict[str, float]:
    with open("/proc/self/statm") as file:
        mapped, resident = (int(n) * resource.getpagesize() for n in file.read().split()[:2])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {
        "memory_mb": resident / 1e6,
        "peak_mb": max(peak, resident) / 1e6,
        "mapped_mb": mapped / 1e6,
        "open_files": len(os.listdir("/proc/self/fd")),
    }


def temperature(root: str = "/sys/class") -> float | None:
    """Of the hottest sensor that can be read, in degrees Celsius."""
    readings = []
    for path in (path for pattern in _SENSORS for path in glob.glob(f"{root}/{pattern}")):
        with contextlib.suppress(OSError, ValueError), open(path) as file:
            readings.append(int(file.read()) / 1000)
    return max((degrees for degrees in readings if 0 < degrees < _HOTTEST), default=None)
