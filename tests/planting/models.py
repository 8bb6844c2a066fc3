"""Small models with the shapes of today's networks, and weights drawn from a fixed seed."""

from tests import networks

HEADING = '<ir_version: 8, opset_import: ["" : 17]>\n'


def _norm(x, y):
    return f"""
    {y}_mean = ReduceMean<axes = [-1]>({x})
    {y}_centred = Sub({x}, {y}_mean)
    {y}_square = Pow({y}_centred, two)
    {y}_variance = ReduceMean<axes = [-1]>({y}_square)
    {y}_safe = Add({y}_variance, epsilon)
    {y}_deviation = Sqrt({y}_safe)
    {y}_unit = Div({y}_centred, {y}_deviation)
    {y}_scaled = Mul({y}_unit, gain)
    {y} = Add({y}_scaled, shift)"""


BLOCK = f"""block (float[1, 12, 32] x, float[1, 1, 12] mask) => (float[1, 12, 32] y)
<float one = {{1}}, float two = {{2}}, float half = {{0.5}}, float root = {{1.4142135}},
 float epsilon = {{1e-5}}, float lowest = {{-1e9}}, float width = {{1.5}}>
{{
    dropped = Sub(one, mask)
    fill = Mul(dropped, lowest)
    query = MatMul(x, wq)
    key = Transpose<perm = [0, 2, 1]>(x)
    products = MatMul(query, key)
    scores = Div(products, width)
    masked = Add(scores, fill)
    shares = Softmax<axis = 2>(masked)
    mixed = MatMul(shares, x)
    both = Add(mixed, x)
    {_norm("both", "normed")}
    wide = MatMul(normed, up)
    reduced = Div(wide, root)
    curve = Erf(reduced)
    gate = Add(curve, one)
    gated = Mul(wide, gate)
    gelu = Mul(gated, half)
    narrow = MatMul(gelu, down)
    y = Add(narrow, normed)
}}"""

HEAD = """head (float[1, 8, 12, 12] x) => (float[1, 84, 6, 6] y) <float size = {640}>
{
    halved = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w1, b1)
    first = Relu(halved)
    mixed = Conv<pads = [1, 1, 1, 1]>(first, w2, b2)
    second = Relu(mixed)
    corners = Conv(second, wb, bb)
    shares = Sigmoid(corners)
    boxes = Mul(shares, size)
    logits = Conv(second, ws, bs)
    scores = Sigmoid(logits)
    y = Concat<axis = 1>(boxes, scores)
}"""


def block(folder):
    """A transformer's block, with its attention, norm and GELU spelled out."""
    weights = {"wq": (32, 32), "up": (32, 64), "down": (64, 32), "gain": (32,), "shift": (32,)}
    return networks.onnx_model(folder / "block.onnx", HEADING + BLOCK, **weights)


def head(folder):
    """A detector's head, whose one output holds 4 boxes of up to 640 and 80 scores of up to 1."""
    weights = {"w1": (32, 8, 3, 3), "w2": (32, 32, 3, 3), "wb": (4, 32, 1, 1), "ws": (80, 32, 1, 1)}
    biases = {f"b{name[1]}": shape[:1] for name, shape in weights.items()}
    return networks.onnx_model(folder / "head.onnx", HEADING + HEAD, **weights, **biases)
