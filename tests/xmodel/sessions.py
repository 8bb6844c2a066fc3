"""Uses the `vart` target from threads, in a process that has a DPU with one wrong core of two."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from npuvet.device.target import RefusedError
from npuvet.device.targets.vart import Vart

target, model = Vart({}), Path(sys.argv[1]).read_bytes()
image = np.random.RandomState(0).randint(-128, 128, (1, 8, 6, 3)).astype(np.int8)
frozen, strided = image.copy(), np.repeat(image, 2, axis=3)[..., ::2]
frozen.flags.writeable = False


def refusal(session, inputs):
    try:
        session.run(inputs)
    except RefusedError as error:
        return str(error)
    return "none"


def answer(session):
    (first,), *others = (session.run([x]) for x in (image, frozen, strided))
    assert all(np.array_equal(first, other) for (other,) in others)
    for wrong in ([image.view(np.uint8)], [image[:, :4]], [image, image], []):
        assert "the runner takes int8[1, 8, 6, 3]" in refusal(session, wrong)
    assert not session.poison(1)
    return first.tobytes()


sessions = [target.load(model) for _ in range(4)]
with ThreadPoolExecutor(4) as pool:
    assert len(set(pool.map(answer, sessions))) == 2, "the runners must be spread over the cores"
for each in sessions:
    each.close()
