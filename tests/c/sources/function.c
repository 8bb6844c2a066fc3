#include "dense.h"

static float arena[16];

void entry(const float x[1][4][4][1], float y[1][10]) { dense(***x, arena, *y); }
