"""The cases of `quick` that may meet the real faults of docs/findings.md, as patterns of ids."""

import re

_LITERT = [
    r"(not_)?equal/u?int8/.*data=small|(less|greater)(_equal)?/u?int8/.*data=small",
    r"div/u?int8/",
    r"sqrt/int8/",
    r"add_n/float32/.*data=special",
    r"hybrid_batch_matmul/float32/a=\d+x\d+x\d+x",
    r"embedding_lookup/.*table=\d+x\d*[13579]/.*stored=int4",
    r"quantize_axis/.*data=(special|wide)",
    r"strided_slice/.*ends=offset/new_axis=yes",
]
_KNOWN = {
    "litert-ref": [
        *_LITERT,
        r"lrn/",
        r"hard_swish/float32/.*data=(special|wide)",
        r"log_softmax/u?int8/.*70001",
        # It refuses these.
        r"pad/\w+/input=(\d+x){5}|mul/int16/.*activation=.*data=tiny",
        r"transpose/float16/input=(\d+x){4}",
    ],
    "litert-cpu": [
        *_LITERT,
        r"add/u?int8/.*data=vast",
        r"fully_connected/int16/.*bias=no.*data=(peak|flat)",
        r"(logistic|tanh)/int16/.*scales=pow2",
    ],
    "xnnpack": [r"(sin|cos|log|logistic|sqrt|rsqrt)/float32/.*data=(special|wide|ties)"],
    "onnxruntime:optimize=none": [
        r"(sum|mean|reduce_l1|reduce_sum_square|pow)/int64/",
        r"cast/float8\w+/.*to=bool/data=(special|ties)|cast/.*to=float8_e5m2/saturate=no",
        r"softplus/float16/",
    ],
    "onnx-ref": [
        r"(sum|mean|reduce_l1|global_average_pool|(average|lp)_pool2d)/bfloat16/",
        r"mean/int(32|64)/|reduce_sum_square/int32/",
        r"max_pool[123]d/(?!.*stride=)|max_pool.*(same_lower|stride=1x1)",
        r"(average|lp)_pool3d/.*ceil=yes",
        r"transposed_conv.*(groups=|output_shape=yes)",
        r"conv[13]d/.*per_channel=yes.*qlinearconv",
        r"(batch_norm|scaled_conv)/.*opset=1[13]",
        r"(rnn|gru|lstm)/.*(lengths=|clip=|function=|gate=|input_forget=)",
        r"scaled_dot_product_attention/.*softcap=.*scores=0",
        r"prelu/.*data=special|quantize_axis/float16/.*data=(special|wide)",
        r"squeeze/.*axes=-.*opset=11",
    ],
}


def unexplained(target, ids):
    return [name for name in ids if not any(re.match(each, name) for each in _KNOWN[target])]
