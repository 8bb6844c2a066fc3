// Float arithmetic as a device does it: in some format, and in some order.
#include "precision.h"

#include <math.h>
#include <stdint.h>

enum { LANES = 8, FLOAT_FRACTION_BITS = 23 };

typedef union {
    float value;
    uint32_t bits;
} FloatBits;

Precision precision_of(Format format) {
    switch (format) {
    case FORMAT_FP16:
        return (Precision){format, format, format, format, format};
    case FORMAT_BF16:
        return (Precision){.factor = format, .addend = format, .result = format};
    default:
        return (Precision){.factor = format};
    }
}

static inline float cut_fraction(float value, int kept_bits) {
    FloatBits number = {value};
    number.bits &= UINT32_MAX << (FLOAT_FRACTION_BITS - kept_bits);
    return number.value;
}

// Ties go to even. A carry out of the fraction raises the exponent, which is what it should do.
static inline float round_fraction(float value, int kept_bits) {
    int dropped = FLOAT_FRACTION_BITS - kept_bits;
    FloatBits number = {value};
    number.bits += (UINT32_C(1) << (dropped - 1)) - 1 + ((number.bits >> dropped) & 1);
    return cut_fraction(number.value, kept_bits);
}

static inline float round_to_half(float value) {
    float magnitude = fabsf(value);
    // 65520 lies midway between the largest half and 2^16. A NaN stays one.
    if (!(magnitude < 65520.0f)) return value * INFINITY;
    if (magnitude >= 0x1p-14f) return round_fraction(value, 10);
    // Subnormal halves are 2^-24 apart, as are the floats just above 0.5.
    float shifted = magnitude + 0.5f;
    return copysignf(shifted - 0.5f, value);
}

static inline float narrow_inline(float value, Format format) {
    if (format == FORMAT_FP16) return round_to_half(value);
    if (format == FORMAT_FP32 || isnan(value)) return value;
    return format == FORMAT_BF16 ? round_fraction(value, 7) : cut_fraction(value, 10);
}

float narrow(float value, Format format) {
    return narrow_inline(value, format);
}

void narrow_all(float *values, size_t count, Format format) {
    if (format == FORMAT_FP32) return;
    for (size_t i = 0; i < count; i++) values[i] = narrow_inline(values[i], format);
}

// Adds the products at first, first + step and so on, for as long as they exist.
static float sum_chain(const float *inputs, const float *weights, int terms, int first, int step,
                       const Precision *precision) {
    float sum = 0;
    if (precision->product == FORMAT_FP32 && precision->accumulator == FORMAT_FP32) {
        for (int i = first; i >= 0 && i < terms; i += step) sum += inputs[i] * weights[i];
        return sum;
    }
    for (int i = first; i >= 0 && i < terms; i += step) {
        float product = narrow_inline(inputs[i] * weights[i], precision->product);
        sum = narrow_inline(sum + product, precision->accumulator);
    }
    return sum;
}

float sum_float_products(const float *inputs, const float *weights, int terms,
                         const Precision *precision, Order order) {
    if (order == ORDER_FORWARD) return sum_chain(inputs, weights, terms, 0, 1, precision);
    if (order == ORDER_REVERSE) return sum_chain(inputs, weights, terms, terms - 1, -1, precision);

    float sum = 0;
    for (int lane = 0; lane < LANES; lane++) {
        float partial = sum_chain(inputs, weights, terms, lane, LANES, precision);
        sum = narrow_inline(sum + partial, precision->accumulator);
    }
    return sum;
}
