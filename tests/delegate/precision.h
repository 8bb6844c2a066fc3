// Float arithmetic as a device does it: in some format, and in some order.
#ifndef PRECISION_H
#define PRECISION_H

#include <stddef.h>

typedef enum { FORMAT_FP32, FORMAT_FP16, FORMAT_BF16, FORMAT_TF32 } Format;

typedef enum { ORDER_FORWARD, ORDER_REVERSE, ORDER_LANES } Order;

// The format of each role that a number can have.
typedef struct {
    Format factor;  // a dot product's inputs and weights
    Format addend;  // a bias, or an operand of ADD
    Format product;
    Format accumulator;
    Format result;
} Precision;

// How a device that advertises the format uses it.
Precision precision_of(Format format);

float narrow(float value, Format format);
void narrow_all(float *values, size_t count, Format format);

// The factors must be narrowed already.
float sum_float_products(const float *inputs, const float *weights, int terms,
                         const Precision *precision, Order order);

#endif
