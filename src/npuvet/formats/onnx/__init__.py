"""ONNX models, with quantized ops in QDQ form."""
