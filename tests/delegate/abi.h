// The parts of LiteRT's C ABI that the delegate touches, declared here so that it needs no headers.
#ifndef ABI_H
#define ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// LiteRT only ever appends fields, so a struct that it owns can stop at the last one we read.
// Tensors (held in an array), registrations (passed by value) and delegates (ours) must be whole.

typedef enum { kTfLiteOk = 0, kTfLiteError = 1 } TfLiteStatus;

enum { kTfLiteFloat32 = 1, kTfLiteInt32 = 2, kTfLiteUInt8 = 3, kTfLiteInt8 = 9 };
enum { kTfLitePaddingSame = 1, kTfLitePaddingValid = 2 };
enum { kTfLiteActNone = 0, kTfLiteActRelu = 1, kTfLiteActReluN1To1 = 2, kTfLiteActRelu6 = 3 };
enum { kTfLiteMmapRo = 1 };
enum { kTfLiteAffineQuantization = 1 };
enum { kTfLiteOptionalTensor = -1 };
enum { kTfLiteDelegateFlagsAllowDynamicTensors = 1 };
enum {
    kTfLiteBuiltinAdd = 0,
    kTfLiteBuiltinConv2d = 3,
    kTfLiteBuiltinDepthwiseConv2d = 4,
    kTfLiteBuiltinFullyConnected = 9,
    kTfLiteBuiltinDelegate = 51,
};

typedef struct TfLiteContext TfLiteContext;
typedef struct TfLiteDelegate TfLiteDelegate;

typedef struct {
    int size;
    int data[];
} TfLiteIntArray;

typedef struct {
    int size;
    float data[];
} TfLiteFloatArray;

typedef struct {
    TfLiteFloatArray *scale;
    TfLiteIntArray *zero_point;
    int32_t quantized_dimension;
} TfLiteAffineQuantization;

typedef struct {
    int type;
    void *data;
    TfLiteIntArray *dims;
    struct {
        float scale;
        int32_t zero_point;
    } params;
    int allocation_type;
    size_t bytes;
    const void *allocation;
    const char *name;
    TfLiteDelegate *delegate;
    int buffer_handle;
    bool data_is_stale;
    bool is_variable;
    struct {
        int type;
        void *params;
    } quantization;
    void *sparsity;
    const TfLiteIntArray *dims_signature;
} TfLiteTensor;

typedef struct {
    TfLiteIntArray *inputs;
    TfLiteIntArray *outputs;
    TfLiteIntArray *intermediates;
    TfLiteIntArray *temporaries;
    void *user_data;
    void *builtin_data;
} TfLiteNode;

typedef struct {
    void *(*init)(TfLiteContext *, const char *buffer, size_t length);
    void (*free)(TfLiteContext *, void *user_data);
    TfLiteStatus (*prepare)(TfLiteContext *, TfLiteNode *);
    TfLiteStatus (*invoke)(TfLiteContext *, TfLiteNode *);
    void *profiling_string;
    int32_t builtin_code;
    const char *custom_name;
    int version;
    void *registration_external;
    void *async_kernel;
    uint64_t inplace_operator;
} TfLiteRegistration;

struct TfLiteContext {
    size_t tensors_size;
    TfLiteStatus (*GetExecutionPlan)(TfLiteContext *, TfLiteIntArray **plan);
    TfLiteTensor *tensors;
    void *impl;
    void *ResizeTensor;
    void (*ReportError)(TfLiteContext *, const char *format, ...);
    void *AddTensors;
    TfLiteStatus (*GetNodeAndRegistration)(TfLiteContext *, int index, TfLiteNode **,
                                           TfLiteRegistration **);
    TfLiteStatus (*ReplaceNodeSubsetsWithDelegateKernels)(TfLiteContext *, TfLiteRegistration,
                                                          const TfLiteIntArray *nodes,
                                                          TfLiteDelegate *);
};

struct TfLiteDelegate {
    void *data;
    TfLiteStatus (*Prepare)(TfLiteContext *, TfLiteDelegate *);
    void *CopyFromBufferHandle;
    void *CopyToBufferHandle;
    void *FreeBufferHandle;
    int64_t flags;
    void *opaque_delegate_builder;
};

typedef struct {
    TfLiteDelegate *delegate;
    TfLiteIntArray *nodes_to_replace;
    TfLiteIntArray *input_tensors;
    TfLiteIntArray *output_tensors;
} TfLiteDelegateParams;

typedef struct {
    int padding;
    int stride_width, stride_height;
    int activation;
    int dilation_width, dilation_height;
} TfLiteConvParams;

typedef struct {
    int padding;
    int stride_width, stride_height;
    int depth_multiplier;
    int activation;
    int dilation_width, dilation_height;
} TfLiteDepthwiseConvParams;

typedef struct {
    int activation;
    int weights_format;
} TfLiteFullyConnectedParams;

typedef struct {
    int activation;
} TfLiteAddParams;

#endif
