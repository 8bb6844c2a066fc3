"""Stands where a Python should, starts as an agent does, and then does what `ROGUE` says."""

import json
import os
import struct
import sys
import time

OUT = sys.stdout.buffer
LOADED = {"event": "loaded", "on_device": ["op"], "fallen_back": [], "batch": 1}
DONE = {"event": "done", "message": "", "seconds": [], "is_poisoned": False, "counters": {}}


def raw(text):
    OUT.write(b"npv1" + struct.pack("<I", len(text)) + text)
    OUT.flush()


def send(header, arrays=()):
    raw(json.dumps([header, arrays]).encode())


def flood(stream, chunk):
    while True:
        stream.write(chunk * 65536)


sys.stdin.buffer.read(int(sys.argv[-1].rpartition("(")[2].rstrip(")")))
send({"event": "ready"})
send({"event": "opened"})
{
    "garbage": lambda: flood(OUT, b"\x89"),
    "huge reply": lambda: (send(LOADED), send(DONE, [("<f8", [1 << 27])]), flood(OUT, b"\0")),
    "huge header": lambda: (OUT.write(b"npv1\xff\xff\xff\xff"), flood(OUT, b" ")),
    "objects": lambda: (send(LOADED), send(DONE, [("O", [1])])),
    "nesting": lambda: raw(b"[" * 100_000),
    "wrong form": lambda: send({**LOADED, "batch": 0}),
    "beats": lambda: (send(LOADED), flood(OUT, b"npv1\0\0\0\0")),
    "chatter": lambda: flood(sys.stderr, "x"),
    "drip": lambda: [
        (OUT.write(b"npv1\0\1\0\0"), OUT.flush(), time.sleep(0.1)) for _ in range(999)
    ],
    "silence": lambda: None,
}[os.environ["ROGUE"]]()
sys.stdin.buffer.read()
