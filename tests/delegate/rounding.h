// The ways in which a device turns an integer accumulator into steps of its output.
#ifndef ROUNDING_H
#define ROUNDING_H

#include <stdint.h>

typedef enum {
    ROUND_TWICE_AWAY,
    ROUND_TWICE_UP,
    ROUND_ONCE_AWAY,
    ROUND_ONCE_UP,
    ROUND_FLOAT32,
    ROUND_MULTIPLIER16,
    ROUND_FUSED,
    // No option selects the rest.
    ROUND_NEVER,
    ROUND_TOWARD_ZERO,
} Rounding;

// A multiplier made ready for one scheme. It is about mantissa * 2^(exponent - 31).
typedef struct {
    Rounding rounding;
    double multiplier;
    int64_t mantissa;
    int exponent;
} Rescaler;

Rescaler rescaler_for(double multiplier, Rounding rounding);

// The accumulator is a whole number. Doubles hold it exactly, and hold any overshoot of the result.
double rescale(const Rescaler *rescaler, double accumulator);

// Rounds the mantissa, taken in [0.5, 1), to so many fractional bits.
double round_mantissa(double multiplier, int bits);

static inline double clamp(double value, double low, double high) {
    // Not fmin and fmax, which would hide a NaN.
    if (value < low) return low;
    return value > high ? high : value;
}

#endif
