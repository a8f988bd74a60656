// Lavapipe's subgroups have at most 16 invocations. This rewrites a module so that it computes as
// it would with wider ones: shuffles go through shared memory, and a subgroup's barriers hold the
// whole workgroup. Each of the real subgroups in a wide one computes the same matrices.
#pragma once

#include <stddef.h>
#include <stdint.h>

// `out` needs room for WIDE_GROWTH times `count` words. Returns how many it got, or 0 if the module
// uses subgroups and its workgroup is not made of whole ones, which a driver may not be given.
enum { WIDE_GROWTH = 8 };
size_t widen_subgroups(const uint32_t *words, size_t count, uint32_t width, uint32_t *out);
