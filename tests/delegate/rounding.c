// The ways in which a device turns an integer accumulator into steps of its output.
#include "rounding.h"

#include <math.h>

double round_mantissa(double multiplier, int bits) {
    int exponent;
    double mantissa = frexp(multiplier, &exponent);
    return ldexp(round(ldexp(mantissa, bits)), exponent - bits);
}

Rescaler rescaler_for(double multiplier, Rounding rounding) {
    Rescaler rescaler = {
        .rounding = rounding,
        .multiplier = rounding == ROUND_MULTIPLIER16 ? round_mantissa(multiplier, 15) : multiplier,
    };
    double mantissa = frexp(round_mantissa(multiplier, 31), &rescaler.exponent);
    rescaler.mantissa = (int64_t)ldexp(mantissa, 31);
    // Past these, every int32 rounds to 0 or saturates, and the shifts would leave 64 bits.
    rescaler.exponent = (int)clamp(rescaler.exponent, -40, 40);
    return rescaler;
}

// Divides by 2^bits, with ties upward.
static int64_t shift_rounding_up(int64_t value, int bits) {
    return (value + ((INT64_C(1) << bits) >> 1)) >> bits;
}

static double rescale_twice(const Rescaler *rescaler, double accumulator) {
    int left = rescaler->exponent > 0 ? rescaler->exponent : 0;
    int right = left - rescaler->exponent;
    // Whatever saturates here is at least 2^30 steps, far outside the output's range.
    double shifted = clamp(accumulator * (double)(INT64_C(1) << left), INT32_MIN, INT32_MAX);
    int64_t high = shift_rounding_up((int64_t)shifted * rescaler->mantissa, 31);
    // Taking 1 from a negative value moves its ties, and only its ties, down.
    int nudge = (rescaler->rounding == ROUND_TWICE_AWAY) & (high < 0) & (right > 0);
    return (double)shift_rounding_up(high - nudge, right);
}

double rescale(const Rescaler *rescaler, double accumulator) {
    double exact = accumulator * rescaler->multiplier;
    switch (rescaler->rounding) {
    case ROUND_TWICE_AWAY:
    case ROUND_TWICE_UP:
        return rescale_twice(rescaler, accumulator);
    case ROUND_ONCE_AWAY:
    case ROUND_MULTIPLIER16:
    case ROUND_FUSED:
        return round(exact);
    case ROUND_ONCE_UP:
        return floor(exact + 0.5);
    case ROUND_FLOAT32:
        return rintf((float)accumulator * (float)rescaler->multiplier);
    case ROUND_TOWARD_ZERO:
        return trunc(exact);
    case ROUND_NEVER:
        break;
    }
    return exact;
}
