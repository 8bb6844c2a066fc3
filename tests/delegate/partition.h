// The kernel that LiteRT runs in place of each group of nodes that the delegate takes.
#ifndef PARTITION_H
#define PARTITION_H

#include "abi.h"

// It expects the delegate's data to be its Options.
extern const TfLiteRegistration PARTITION_KERNEL;

#endif
