"""ONNX models. Generated cases have their quantized ops in QDQ form."""

from npuvet.formats.format import Format

FORMAT = Format(
    name="onnx",
    title="an ONNX",
    target="onnxruntime",
    suffixes=(".onnx",),
    marks=((0, b"\x08"),),  # it has no true mark, but its first field is its version's number
    extra="onnx",
    suite="quick",
    # ONNX Runtime's own ops, which many models use, have no other definition.
    reference_runtimes=("onnx-ref", "onnxruntime:optimize=none"),
    via_float=True,
    has_open_sizes=True,
    maps_weights=True,
    has_opsets=True,
    has_channels_first=True,
    takes_plugins=True,
)
