// The polynomials and constants of the math functions, for each precision.
#pragma once

#include <stdint.h>

enum { MAX_COEFFICIENTS = 26, HALF_PI_PARTS = 5, TWO_OVER_PI_WORDS = 38 };

// From the constant term up.
typedef struct {
    int count;
    double items[MAX_COEFFICIENTS];
} Coefficients;

// A constant is the sum of its array.
typedef struct {
    double ln2[2]; // the first times any exponent is exact
    double two_thirds[2];
    double half_pi[2];
    double half_pi_parts[HALF_PI_PARTS]; // all but the last have 12 bits, or 30 in f64

    Coefficients exp;      // exp(r) = 1 + r + r^2 P(r), for |r| <= ln(2) / 2
    Coefficients log;      // log((1 + s) / (1 - s)) = 2s + s^3 P(s^2), for |s| <= 3 - sqrt(8)
    Coefficients wide_log; // the same = 2s + 2/3 s^3 + s^5 P(s^2)
    Coefficients sin;      // sin(r) = r + r^3 P(r^2), for |r| <= pi / 4
    Coefficients cos;      // cos(r) = 1 + r^2 P(r^2), for the same
    Coefficients atan;     // atan(r) = r + r^3 P(r^2), for |r| <= 1
    // f32: erf(a) = 1 - exp(-a - a P(a)), for 0 <= a <= 4. f64: a + a P(a^2), for a <= 1.
    Coefficients erf;
    // erfc(a) = exp(-a^2) (1 + u P(u - 1/2)) / (1 + 2a), where u = a / (a + 2), while above 0.
    Coefficients erfc;
} MathTables;

extern const MathTables F32_TABLES;
extern const MathTables F64_TABLES;
// Its bits, 32 to a word. The first word is the integer part.
extern const uint32_t TWO_OVER_PI[TWO_OVER_PI_WORDS];
