"""The ops as their definitions read, one element at a time, in exact rational arithmetic."""

import itertools
from fractions import Fraction

import numpy as np


def rational(tensor):
    """A tensor's real values as an array of Fractions."""
    quantization = tensor.quantization
    values = np.empty(tensor.data.shape, object)
    for index in np.ndindex(values.shape):
        scale = quantization.scales[index[quantization.axis] if len(quantization.scales) > 1 else 0]
        values[index] = (Fraction(tensor.data[index].item()) - quantization.zero_point) * Fraction(
            scale
        )
    return values


def placement(size, kernel, stride, dilation, same):
    """The output's size, and the padding in front, by TensorFlow's definition."""
    extent = (kernel - 1) * dilation + 1
    if not same:
        return -(-(size - extent + 1) // stride), 0
    positions = -(-size // stride)
    return positions, max((positions - 1) * stride + extent - size, 0) // 2


def convolution(x, weights, stride, dilation, same, depthwise):
    (height, top), (width, left) = (
        placement(x.shape[1 + axis], weights.shape[1 + axis], stride[axis], dilation[axis], same)
        for axis in (0, 1)
    )
    filters = weights.shape[3 if depthwise else 0]
    total = np.full((len(x), height, width, filters), Fraction(0), object)
    for image, row, column, out in np.ndindex(total.shape):
        for i, j in itertools.product(*map(range, weights.shape[1:3])):
            y = row * stride[0] + i * dilation[0] - top
            z = column * stride[1] + j * dilation[1] - left
            if 0 <= y < x.shape[1] and 0 <= z < x.shape[2]:
                pixel = x[image, y, z]
                total[image, row, column, out] += (
                    pixel[out // (filters // len(pixel))] * weights[0, i, j, out]
                    if depthwise
                    else sum(pixel * weights[out, i, j])
                )
    return total


def fully_connected(x, weights):
    return np.array(
        [[sum(row * unit) for unit in weights] for row in x.reshape(-1, weights.shape[1])]
    )


def activate(values, activation):
    low, high = {"none": (None, None), "relu": (0, None), "relu6": (0, 6), "relu1": (-1, 1)}[
        activation.value
    ]
    values = values if low is None else np.maximum(values, low)
    return values if high is None else np.minimum(values, high)
