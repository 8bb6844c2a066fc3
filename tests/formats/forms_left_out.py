"""The forms that `quick` does not draw, under the reason. A * stands for any text."""

LEFT_OUT = {
    "onnx": {
        "These are words of the schema's text, and no values.": """* auto_pad=i,
            Resize *=length_*, Resize *=output_width*, Resize *=roi, Resize *=x_*,
            Resize *_policy=i, Resize *=round_int, Resize *_policy=s[ci][az]*,
            Resize nearest_mode=nearest, TensorScatter mode=max_sequence_length""",
        "They are for training.": """BatchNormalization momentum=*, BatchNormalization running_*,
            BatchNormalization saved_*, BatchNormalization training_mode=*, Dropout*,
            NegativeLogLikelihoodLoss*, SoftmaxCrossEntropyLoss*""",
        "ONNX has withdrawn them. `check` judges the operators in old models.": """Upsample*,
            Scatter, Scatter *, Resize *=tf_half_pixel_for_nn""",
        "Their results hang only on shapes, which compilers fold. `check` judges them.": """Shape*,
            Size, ConstantOfShape*, EyeLike*""",
        "The shape of their results hangs on the data. `check` judges them.": "NonZero, Compress*",
        "ONNX defines it as a Pad and a Slice, which are drawn.": "CenterCropPad*",
        "It applies only to float8e8m0, which npuvet does not have.": "Cast* round_mode=*",
        "Any other type is narrower or wider than runtimes compute in.": """* stash_type=*,
            QuantizeLinear precision=*""",
        "The zero point or the scale gives the type, as exporters write it.": """
            *uantizeLinear output_dtype=*""",
        "ONNX's text has said both that nothing changes and that each value is its own sum.": """
            ReduceL* noop_with_empty_axes=*, ReduceSumSquare noop_with_empty_axes=*""",
        "The order of the results is then undefined.": "TopK sorted=*",
        "It came with opset 29, and no runtime has it to check npuvet against.": """
            Scatter* reduction=mean""",
        "It is the default, which is drawn in the opsets that have no such attribute.": """
            SpaceToDepth mode=DCR""",
    },
    "tflite": {
        "The converter fuses neither of these, and the kernels ignore or refuse them.": """
            *=SIGN_BIT, [A-T]*Function=TANH""",
        "The kernels refuse or ignore any activation here.": """CONCATENATION *=RELU*,
            L2_NORMALIZATION *=RELU*""",
        "ONNX's layers, which the cases follow, have no such function.": """UNI*Function=NONE,
            UNI*Function=RELU6, UNI*Function=RELU_N1_TO_1""",
        "Layers with quantized or diagonal weights, or with a projection, are borrowed.": """
            UNI* asymmetricQuantizeInputs=True, UNI* diagonalRecurrentTensors=True,
            UNI* projClip=*""",
        "Its kernel takes only scales that are powers of two.": "* potScaleInt16=True",
        "It asks for a narrower accumulator, whose overflow is undefined.": "* quantizedBiasType=*",
        "Its content is opaque.": "FULLY_CONNECTED quantSpec=*",
        "Their results hang only on shapes, which compilers fold. `check` judges them.": """RANK,
            SHAPE*, ZEROS_LIKE""",
        "The shape of its result hangs on the data. `check` judges it.": "WHERE",
    },
}
