// The functions of C's math library on f32 and f64, in loop IR. They use no tables in memory, no
// wider float, and no fused multiply-add that they cannot do without. In f32 they are within 4 ulp.
#pragma once

#include "compiler/loop/math_terms.h"

// math_exponential.c
Value math_exp(Kernel *kernel, Value x);
// See OP_FAST_EXP.
Value math_fast_exp(Kernel *kernel, Value x);
// Of a finite number or NaN.
Value math_wide_exp(Kernel *kernel, Wide x);
Value math_expm1(Kernel *kernel, Value x);
Value math_tanh(Kernel *kernel, Value x);
Value math_erf(Kernel *kernel, Value x);
Value math_erfc(Kernel *kernel, Value x);

// math_power.c
Value math_log(Kernel *kernel, Value x);
Value math_log1p(Kernel *kernel, Value x);
Value math_power(Kernel *kernel, Value x, Value y);
Value math_rsqrt(Kernel *kernel, Value x);
Value math_cbrt(Kernel *kernel, Value x);

// math_periodic.c
Value math_sin(Kernel *kernel, Value x);
Value math_cos(Kernel *kernel, Value x);
Value math_tan(Kernel *kernel, Value x);
Value math_atan2(Kernel *kernel, Value y, Value x);
Value math_fmod(Kernel *kernel, Value x, Value y);
