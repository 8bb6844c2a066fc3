"""Small models with state, in the forms that exporters give them."""

import json
from pathlib import Path

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import numpy_helper

from tests.tflite_files import File

WORDS, WIDTH, POSITIONS = 96, 16, 640
_HEADING = '<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>'


def _weights(**shapes):
    random = np.random.default_rng(1)
    return {
        name: random.normal(0, shape[0] ** -0.5 if shape[0] <= 32 else 1, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


_WEIGHTS = _weights(
    table=(WORDS, WIDTH),
    places=(POSITIONS, WIDTH),
    head=(WIDTH, WORDS),
    **dict.fromkeys(("wq", "wk", "wv", "wo"), (WIDTH, WIDTH)),
)
_EMBEDDED = """
    words = Gather(table, input_ids)
    where = Gather(places, position_ids)
    x = Add(words, where)
    rows = Unsqueeze(x, first)
    q = MatMul(rows, wq)
    k = MatMul(rows, wk)
    v = MatMul(rows, wv)"""
_ATTENDED = """
    turned = Transpose<perm = [0, 1, 3, 2]>(keys)
    products = MatMul(q, turned)
    scaled = Mul(products, quarter)
    scores = Add(scaled, bias)
    shares = Softmax(scores)
    mixed = MatMul(shares, values)
    merged = Squeeze(mixed, first)
    change = MatMul(merged, wo)
    sum = Add(x, change)
    logits = MatMul(sum, head)"""
_JOINED = """
    keys = Concat<axis = 2>(past_k, k)
    values = Concat<axis = 2>(past_v, v)"""
_CAUSAL = """
    counts = CumSum(attention_mask, one)
    own = Unsqueeze(position_ids, last)
    seen = Unsqueeze(counts, first)
    limit = Add(own, one)
    is_earlier = LessOrEqual(seen, limit)
    is_there = Cast<to = 9>(attention_mask)
    is_seen = And(is_earlier, is_there)
    bias = Where(is_seen, zero, lowest)"""
_CONSTANTS = {
    "first": np.array([1]),
    "last": np.array([-1]),
    "one": np.array(1),
    "zero": np.float32(0),
    "quarter": np.float32(0.25),
    "lowest": np.finfo(np.float32).min,
}
_AS_OPTIMUM = {
    "past_k": "past_key_values.0.key",
    "past_v": "past_key_values.0.value",
    "keys": "present.0.key",
    "values": "present.0.value",
}


def saved(text, weights=None, names=None, path="model.onnx", **how):
    """`names` has those that ONNX's parser would not take."""
    model = onnx.parser.parse_model(_HEADING + text)
    read = {name for node in _nodes(model.graph) for name in node.input}
    for name, values in {**_WEIGHTS, **_CONSTANTS, **(weights or {})}.items():
        if name in read:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        value.name = (names or {}).get(value.name, value.name)
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in (names or {}):
                dim.dim_param = names[dim.dim_param]
    for node in _nodes(model.graph):
        for edges in (node.input, node.output):
            edges[:] = [(names or {}).get(name, name) for name in edges]
    onnx.save(model, path, **how)
    return Path(path)


def _nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def optimum(path="model.onnx"):
    past, total = "float[batch_size, 1, past, 16]", "float[batch_size, 1, total, 16]"
    names = {"past": "past_sequence_length", "total": "past_sequence_length + sequence_length"}
    return saved(
        f"""decoder (int64[batch_size, sequence_length] input_ids, {past} past_k, {past} past_v,
            int64[batch_size, total] attention_mask,
            int64[batch_size, sequence_length] position_ids)
        => (float[batch_size, sequence_length, 96] logits, {total} keys, {total} values)
        {{ {_EMBEDDED} {_JOINED} {_CAUSAL} {_ATTENDED} }}""",
        names=_AS_OPTIMUM | names,
        path=path,
    )


def in_place(size=48):
    """A cache of a fixed size, into which the model writes at a position."""
    cache = f"float[1, 1, {size}, 16]"
    return saved(
        f"""decoder (int64[1, 1] input_ids, int64[1, 1] position_ids, float[1, 1, 1, {size}] bias,
            {cache} past_k, {cache} past_v)
        => (float[1, 1, 96] logits, {cache} keys, {cache} values)
        {{ {_EMBEDDED}
            slots = Expand(position_ids, shape)
            keys = ScatterElements<axis = 2>(past_k, slots, k)
            values = ScatterElements<axis = 2>(past_v, slots, v) {_ATTENDED} }}""",
        {"shape": np.array([1, 1, 1, WIDTH])},
        {
            "past_k": "k_cache",
            "past_v": "v_cache",
            "keys": "new_k_cache",
            "values": "new_v_cache",
            "bias": "attention_mask",
        },
    )


def new_entries_only(size=47):
    """As for Qualcomm's NPUs: the caller shifts each step's keys and values into the cache."""
    cache, entry = f"float[1, 1, {size}, 16]", "float[1, 1, 1, 16]"
    return saved(
        f"""decoder (int64[1, 1] input_ids, int64[1, 1] position_ids,
            float[1, 1, 1, {size + 1}] bias, {cache} past_k, {cache} past_v)
        => (float[1, 1, 96] logits, {entry} k, {entry} v)
        {{ {_EMBEDDED} {_JOINED} {_ATTENDED} }}""",
        names={
            "past_k": "past_key_0_in",
            "past_v": "past_value_0_in",
            "k": "past_key_0_out",
            "v": "past_value_0_out",
            "bias": "attention_mask",
        },
    )


def merged():
    """As optimum has Whisper's decoder: a branch for the prefill, and one for the later steps."""

    def branch(name, cache, cross):
        return f"""{name} ()
        => ({name}_logits, {name}_cache, {name}_cross) {{
            x = Gather(table, input_ids)
            {cache}
            {cross}
            own = ReduceMean(cache, first)
            other = ReduceMean(cross, first)
            both = Add(own, other)
            sum = Add(x, both)
            {name}_logits = MatMul(sum, head)
            {name}_cache = Identity(cache)
        }}"""

    later = branch(
        "later",
        "k = MatMul(x, wk) cache = Concat<axis = 1>(past, k)",
        "cross = Identity(past_cross) later_cross = Identity(none)",
    )
    prefill = branch(
        "prefill",
        "cache = MatMul(x, wk)",
        "cross = MatMul(encoder_hidden_states, wv) prefill_cross = Identity(cross)",
    )
    frames = "float[batch_size, encoder_sequence_length, 16]"
    return saved(
        f"""decoder (int64[batch_size, decoder_sequence_length] input_ids, {frames} past_cross,
            {frames} encoder_hidden_states, float[batch_size, past_length, 16] past,
            bool[1] use_cache_branch)
        => (float[batch_size, decoder_sequence_length, 96] logits,
            float[batch_size, total, 16] present, {frames} present_cross)
        {{ logits, present, present_cross = If(use_cache_branch)
            <then_branch = {later}, else_branch = {prefill}> }}""",
        {"none": np.zeros((0, 1, WIDTH), np.float32)},
        {
            "past": "past_key_values.0.decoder.key",
            "present": "present.0.decoder.key",
            "past_cross": "past_key_values.0.encoder.key",
            "present_cross": "present.0.encoder.key",
        },
    )


def model_builder(accuracy_level=0):
    """As ONNX Runtime's: weights of 4 bits in a file of their own, and grouped-query attention."""
    random, depth = np.random.default_rng(2), 16
    angles = np.arange(POSITIONS)[:, None] * 100.0 ** -(np.arange(depth // 2) / depth)
    weights = {
        "table": random.normal(size=(WORDS, 32)).astype(np.float32),
        "cos": np.cos(angles, dtype=np.float32),
        "sin": np.sin(angles, dtype=np.float32),
    }
    for name, units in (("qkv", 4 * depth), ("out", WORDS)):
        weights[name] = random.integers(0, 256, (units, 1, 16), np.uint8)
        weights[f"{name}_scales"] = random.uniform(0.02, 0.05, units).astype(np.float32)
    past, total = (
        f"float[batch_size, 1, {x}_sequence_length, kv_cache_dim]" for x in ("past", "total")
    )
    return saved(
        f"""decoder (int64[batch_size, sequence_length] input_ids,
            int64[batch_size, total_sequence_length] attention_mask, {past} past_k, {past} past_v)
        => (float[batch_size, sequence_length, 96] logits, {total} keys, {total} values)
        <float[batch_size, sequence_length, 64] packed>
        {{
            x = Gather(table, input_ids)
            count = ReduceSum<keepdims = 0>(attention_mask, first)
            before = Sub(count, one)
            lengths = Cast<to = 6>(before)
            sizes = Shape(attention_mask)
            size = Gather(sizes, one)
            total = Cast<to = 6>(size)
            packed = com.microsoft.MatMulNBits
                <K = 32, N = 64, block_size = 32, accuracy_level = {accuracy_level}>
                (x, qkv, qkv_scales)
            mixed, keys, values = com.microsoft.GroupQueryAttention
                <num_heads = 2, kv_num_heads = 1, do_rotary = 1>
                (packed, "", "", past_k, past_v, lengths, total, cos, sin)
            sum = Add(x, mixed)
            logits = com.microsoft.MatMulNBits<K = 32, N = 96, block_size = 32>
                (sum, out, out_scales)
        }}""",
        weights,
        _AS_OPTIMUM,
        save_as_external_data=True,
        location="model.onnx.data",
    )


def stream(frame="audio_in", state="h0", answer="audio_out", after="hn", width=8):
    """A recurrent layer, which takes one frame at a time."""
    return saved(
        f"""stream (float[batch, {width}] x, float[batch, 16] h)
        => (float[batch, {width}] y, float[batch, 16] next)
        {{
            new = MatMul(x, wx)
            old = MatMul(h, wk)
            sum = Add(new, old)
            next = Tanh(sum)
            y = MatMul(next, wy)
        }}""",
        _weights(wx=(width, WIDTH), wy=(WIDTH, width)),
        {"x": frame, "h": state, "y": answer, "next": after},
    )


def litert(size=48, prefills=(4,)):
    """As LiteRT Torch has it: prefills with no logits, and a decode, which all write in place."""
    file = File()
    for length in (*prefills, 1):
        graph, cache = file.subgraph(), [1, size, WIDTH]
        named = {
            "tokens": graph.input([1, length], "int32"),
            "input_pos": graph.input([length], "int32"),
            "kv_cache_k_0": graph.input(cache),
            "kv_cache_v_0": graph.input(cache),
            "mask": graph.input([1, length, size]),
        }
        rows, gather = [1, length, WIDTH], schema.GatherOptionsT()

        def product(a, b, shape, graph=graph, **how):
            return graph.op(
                "BATCH_MATMUL", [a, b], shape, options=schema.BatchMatMulOptionsT(**how)
            )

        def held(values, graph=graph):
            return graph.constant(_WEIGHTS[values] if isinstance(values, str) else np.int32(values))

        words = graph.op("GATHER", [held("table"), named["tokens"]], rows, options=gather)
        where = graph.op("GATHER", [held("places"), named["input_pos"]], rows[1:], options=gather)
        x = graph.op("ADD", [words, where], rows, options=schema.AddOptionsT())
        start = graph.op("GATHER", [named["input_pos"], held([0, 0, 0])], [3], "int32", gather)
        start = graph.op("MUL", [start, held([0, 1, 0])], [3], "int32", schema.MulOptionsT())
        gives = {
            f"kv_cache_{side}_0": graph.op(
                "DYNAMIC_UPDATE_SLICE",
                [named[f"kv_cache_{side}_0"], product(x, held(f"w{side}"), rows), start],
                cache,
            )
            for side in "kv"
        }
        if length == 1:
            query, each = product(x, held("wq"), rows), [1, 1, size]
            scores = product(query, gives["kv_cache_k_0"], each, adjY=True)
            scores = graph.op("ADD", [scores, named["mask"]], each, options=schema.AddOptionsT())
            shares = graph.op("SOFTMAX", [scores], each, options=schema.SoftmaxOptionsT(beta=0.25))
            change = product(product(shares, gives["kv_cache_v_0"], rows), held("wo"), rows)
            total = graph.op("ADD", [x, change], rows, options=schema.AddOptionsT())
            gives["logits"] = product(total, held("head"), [1, 1, WORDS])
        for name, number in named.items():
            graph.table.tensors[number].name = f"signature_{name}:0"
        inputs, outputs = ([schema.TensorMapT(*x) for x in y.items()] for y in (named, gives))
        key = "decode" if length == 1 else f"prefill_{length}"
        file.model.signatureDefs.append(schema.SignatureDefT(inputs, outputs, key, graph.number))
        graph.gives(*gives.values())
    return file.save(Path("model.tflite"))


def variables(*, has_start=True):
    """The same recurrent layer as `stream`, with its state in a resource variable."""
    file, row = File(), [1, WIDTH]
    graph, setup = file.subgraph(), file.subgraph()

    def handle(graph):
        return graph.op("VAR_HANDLE", [], [], "resource", schema.VarHandleOptionsT("", "h"))

    def dense(x, name):
        operands = [x, graph.constant(_WEIGHTS[name]), -1]
        return graph.op("FULLY_CONNECTED", operands, row, options=schema.FullyConnectedOptionsT())

    setup.op("ASSIGN_VARIABLE", [handle(setup), setup.constant(np.full(row, 0.5, np.float32))])
    if has_start:
        graph.op("CALL_ONCE", [], options=schema.CallOnceOptionsT(setup.number))
    x, state = graph.input(row), handle(graph)
    terms = [dense(x, "wq"), dense(graph.op("READ_VARIABLE", [state], row), "wk")]
    after = graph.op("TANH", [graph.op("ADD", terms, row, options=schema.AddOptionsT())], row)
    graph.op("ASSIGN_VARIABLE", [state, after])
    graph.gives(dense(graph.op("READ_VARIABLE", [state], row), "wo"))
    return file.save(Path("model.tflite"))


def tokenizer(path="tokenizer.json"):
    """Its words are w0 to w95. It puts w1 before a text, and w2 after it."""

    def special(word):
        return {"SpecialToken": {"id": word, "type_id": 0}}

    text, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    made = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [special("w1"), text, special("w2")],
            "pair": [text, second],
            "special_tokens": {
                f"w{n}": {"id": f"w{n}", "ids": [n], "tokens": [f"w{n}"]} for n in (1, 2)
            },
        },
        "model": {
            "type": "WordLevel",
            "vocab": {f"w{n}": n for n in range(WORDS)},
            "unk_token": "w0",
        },
    }
    Path(path).write_text(json.dumps(made, indent=2))
    return Path(path)


def bare_tokens(path, prompt, steps):
    """What a plain greedy loop over the `optimum` model gives, with no cache at all."""
    import onnxruntime

    session, tokens = onnxruntime.InferenceSession(path), list(prompt)
    empty = dict.fromkeys(list(_AS_OPTIMUM.values())[:2], np.zeros((1, 1, 0, WIDTH), np.float32))
    for _ in range(steps + 1):
        ids, count = np.array([tokens]), len(tokens)
        fed = {"attention_mask": np.ones_like(ids), "position_ids": np.arange(count)[None]}
        logits = session.run(["logits"], {"input_ids": ids, **fed, **empty})[0]
        tokens.append(int(logits[0, -1].argmax()))
    return tokens
