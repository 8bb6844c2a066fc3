"""All that a model with state gets at each step besides that state: tokens, masks and frames."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from npuvet.device.carrying import NOTHING, control
from npuvet.errors import NpuvetError
from npuvet.formats import content
from npuvet.formats.network import Edge, Ports
from npuvet.judge.steps import Stepping
from npuvet.link.device import Carried
from npuvet.link.matching import content_for
from npuvet.link.spec import TargetSpec
from npuvet.reference.inputs import loading
from npuvet.reference.inputs.options import MOST_CONTEXT, Inputs
from npuvet.reference.sequence.layout import DECODE, Call, Layout, signatures
from npuvet.reference.sequence.signature import Role, Signature
from npuvet.reference.sequence.text import Tokenizer
from npuvet.suites import stimuli
from npuvet.suites.draw import Draw
from npuvet.tensor import Array, Shape, format_of, is_float

_SECOND_PROMPT, _SECOND_STEPS = 4, 4
_FEWEST_TOKENS = 16  # in the vocabulary of a model that does not tell
# LiteRT's own runtime fills a mask with this share of the lowest float, so that a sum stays finite.
_FILL = 0.7


class Feed:
    """For two sequences. The second is short, and is there to show state that was not reset."""

    def __init__(self, path: Path, model: Ports, inputs: Inputs, target: TargetSpec) -> None:
        """Raises NpuvetError."""
        self._model, self._seed, self._target = model, inputs.seed, target
        prompt = None if inputs.prompt is None else Tokenizer(path).tokens(inputs.prompt)
        phases = signatures(model, inputs.carry, len(prompt) if prompt else None)
        decode = phases[DECODE]
        self._files = _loaded(decode, inputs)
        for name in decode.named(Role.TOKENS):
            if self._files and name in self._files[0]:
                if prompt:
                    raise NpuvetError("--prompt and --input both give the tokens. Leave one out.")
                prompt = self._files[0][name].ravel().tolist()
        if prompt and not decode.named(Role.TOKENS):
            raise NpuvetError("--prompt needs a model with an input of tokens, such as input_ids.")
        scores = decode.outputs[decode.logits] if decode.logits else None
        is_told = scores and scores.shape and len(scores.shape) - 1 not in scores.free
        self._vocabulary = scores.shape[-1] if scores and scores.shape and is_told else None
        _require_tokens(prompt or (), self._vocabulary)
        shapes = {name: x.shape for sample in self._files[:1] for name, x in sample.items()}
        shapes = {x: shape for x, shape in shapes.items() if decode.roles[x] is not Role.TOKENS}
        length = len(prompt) if prompt else None
        self.layout = Layout(phases, inputs, shapes, length, must_be_fixed=target.fixes_sizes)
        self._prompt, self.wiring = prompt, self.layout.wiring
        self._frames: dict[object, Callable[[int, int], Array]] = {}

    @property
    def stepping(self) -> Stepping:
        layout, decode = self.layout, self.layout.decode
        return Stepping(
            steps=layout.steps,
            prompt=layout.prompt * layout.has_tokens,
            pairs=decode.pairs,
            fed={x: role.value for x, role in decode.roles.items() if role is not Role.STATE},
            has_variables=decode.model.is_stateful,
            context=layout.context or layout.capacity,
        )

    @property
    def fingerprint(self) -> str:
        """Of all that decides the results."""
        files = b"".join(x.tobytes() for sample in self._files for x in sample.values())
        asked = repr((self.wiring, self.stepping, self._prompt, self._seed)).encode()
        return content.digest(self._model.content, [asked, files])

    def carried(self, *, shows_state: bool = False) -> Carried:
        """What the target is sent. Raises NpuvetError if it cannot take the shapes."""
        layout, models = self.layout, []
        calls = list(layout.calls(layout.prompt, 1))
        for own in dict.fromkeys(layout.phases):
            shapes = [layout.shapes(x) for x in calls if layout.phases[x.phase] is own]
            hollow = [[np.broadcast_to(False, x) for x in each] for each in shapes]
            models.append(
                content_for(self._target, own.model, hollow, is_asked=bool(layout.context))
            )
        return Carried(models, self.wiring, shows_state)

    def sequence(self, number: int) -> Progress:
        """The first is number 0."""
        layout, steps = self.layout, self.layout.steps
        length = min(layout.prompt, _SECOND_PROMPT) if layout.has_tokens else layout.prompt
        if number:
            calls, tokens = layout.calls(length, min(steps, _SECOND_STEPS)), self.drawn(1, length)
        else:
            calls = layout.calls(layout.prompt, steps)
            tokens = list(self._prompt or self.drawn(0, layout.prompt))
        return Progress(self, number, calls, tokens)

    def drawn(self, key: object, count: int) -> list[int]:
        """Tokens at random."""
        shares = Draw(f"{self._seed} tokens {key}").fractions((count,))
        return list((shares * (self._vocabulary or _FEWEST_TOKENS)).astype(int).tolist())

    def arrays(self, call: Call, sequence: int, tokens: Sequence[int]) -> dict[str, Array]:
        own, shapes = self.layout.phases[call.phase], self.layout.shapes(call)
        arrays, end = {}, call.start + call.count
        for (name, edge), shape in zip(own.inputs.items(), shapes, strict=True):
            is_row = bool(shape) and shape[-1] == call.width
            values: object
            match own.roles[name]:
                case Role.STATE:
                    continue
                case Role.FRAME | Role.HELD:
                    arrays[name] = self._data(call, sequence, name, shapes)
                    continue
                case Role.TOKENS:
                    values = [*tokens[call.start : end], *[0] * (call.width - call.count)]
                    values = values if is_row else tokens[call.start]
                case Role.POSITIONS:
                    values = call.start + np.arange(call.width) if is_row else call.start
                case Role.MASK:
                    values = _mask(name, edge, shape, call, self.layout.shifts)
                case Role.PAST_LENGTH:
                    values = call.start
                case Role.LAST_POSITION:
                    values = end - 1
                case Role.TOTAL_LENGTH:
                    values = end
                case Role.USES_CACHE:
                    values = call.phase == DECODE
                case Role.ZEROS:
                    values = 0
            assert edge.dtype is not None
            arrays[name] = np.array(
                np.broadcast_to(np.asarray(values), shape), edge.dtype.numpy, order="C"
            )
        return arrays

    def _data(self, call: Call, sequence: int, name: str, shapes: Sequence[Shape]) -> Array:
        """The second sequence takes the user's files from their end."""
        own = self.layout.phases[call.phase]
        is_new = own.roles[name] is Role.FRAME
        if self._files and own is self.layout.decode:
            number = call.step * is_new
            return self._files[(-1 - number if sequence else number) % len(self._files)][name]
        place = list(own.inputs).index(name)
        key = own, place, shapes[place]
        if key not in self._frames:
            self._frames[key] = stimuli.frames(own.model, shapes, self._seed)
        return self._frames[key](place, 2 * call.start * is_new + sequence)


@dataclass
class Progress:
    """One sequence as it goes on. After each call, it must be told the outputs."""

    feed: Feed
    number: int
    calls: Iterator[Call]
    tokens: list[int]
    _sent: dict[str, Array] = field(default_factory=dict)

    def arrays(self, call: Call) -> list[Array]:
        """As `State` takes them. What has not changed is not sent again."""
        arrays, sent = self.feed.arrays(call, self.number, self.tokens), self._sent
        new = {x: y for x, y in arrays.items() if x not in sent or not np.array_equal(y, sent[x])}
        sent.update(new)
        return [
            control(call.phase, call.start),
            *(new.get(x, NOTHING) for x in self.feed.layout.fed),
        ]

    def advance(self, call: Call, shown: Sequence[Array] | None, *, repeats: bool) -> None:
        """Takes the likeliest next token, or with no outputs any.

        Unless it `repeats`, that is a token not used yet: the likeliest soon run in a circle, in
        which a cache that mixes up its entries would not show.
        """
        if not self.feed.layout.has_tokens or call.start + call.count < len(self.tokens):
            return
        if shown is None or (scores := last_scores(self.feed.layout, call, shown)) is None:
            self.tokens += self.feed.drawn((self.number, call.step), 1)
            return
        used = [] if repeats else [x for x in self.tokens[-(len(scores) // 2) :] if x < len(scores)]
        scores[used] = -np.inf
        self.tokens.append(int(np.nan_to_num(scores, nan=-np.inf).argmax()))


def last_scores(layout: Layout, call: Call, shown: Sequence[Array]) -> Array | None:
    """The real logits for the token after a call's last, if the call gives any."""
    own = layout.phases[call.phase]
    if not own.logits or not (values := shown[layout.shown.index(own.logits)]).size:
        return None
    rows = np.array(own.outputs[own.logits].real(values)).reshape(-1, (values.shape or (1,))[-1])
    has_each = values.ndim > 1 and values.shape[-2] == call.width
    return np.asarray(rows[call.count - 1 if has_each else 0])


class _Data(Ports):
    """The inputs that the user's files are for."""

    def __init__(self, inputs: Sequence[Edge]) -> None:
        self.inputs = inputs


def _loaded(own: Signature, inputs: Inputs) -> list[dict[str, Array]]:
    """Files hold the frames, or what stays the same at each step. Failing both, the prompt."""
    if not inputs.files:
        return []
    edges = {x: replace(own.inputs[x], name=x) for x in own.named(Role.FRAME, Role.HELD)}
    for name in () if edges else own.named(Role.TOKENS):
        edges[name] = Edge(name=name, type="int64", shape=(1, 1), free={1: ""})
    if not edges:
        raise NpuvetError(
            "all of its inputs are state, or follow from the step. It takes no --input."
        )
    shapes = {name: shape for name, shape in inputs.shapes.items() if name in edges}
    loaded = loading.load(_Data(list(edges.values())), replace(inputs, shapes=shapes), unbatch=True)
    return [dict(zip(edges, each.arrays, strict=True)) for each in loaded]


def _require_tokens(prompt: Sequence[int], vocabulary: int | None) -> None:
    if len(prompt) > MOST_CONTEXT:
        raise NpuvetError(
            f"the prompt has {len(prompt):,} tokens, and the limit is {MOST_CONTEXT:,}."
        )
    if outside := [x for x in prompt if x < 0 or (vocabulary and x >= vocabulary)]:
        raise NpuvetError(
            f"the prompt has the token {outside[0]}, which the model does not know. "
            "Is the tokenizer that of this model?"
        )


def _mask(name: str, edge: Edge, shape: Shape, call: Call, shifts: bool) -> Array:
    """Either ones for the positions so far, or a row for each token that is added to its scores."""
    assert edge.dtype is not None
    own = shape[-1] - call.width if shifts else call.start  # the place of the call's first token
    places, tokens = np.arange(shape[-1]), np.arange(call.width)[:, None]
    is_seen = (places >= own - call.start) & (places <= own + tokens)
    is_real = edge.is_scaled or is_float(edge.dtype.numpy)
    is_added = is_real and (len(shape) > 2 or not name.lower().endswith("attention_mask"))
    if len(shape) < 2 or shape[-2] != call.width or (len(shape) == 2 and not is_added):
        is_seen = is_seen[call.count - 1]
    fill = (
        -_FILL * format_of(np.dtype(np.float32) if edge.is_scaled else edge.dtype.numpy).largest
        if is_added
        else 0
    )
    real = np.where(is_seen, float(not is_added), fill)
    return edge.holding(np.zeros(real.shape, edge.dtype.numpy)).nearest(real)
