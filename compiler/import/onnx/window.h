// The attributes that say how a window slides over the spatial axes of a tensor.
#pragma once

#include "compiler/import/decompose/window.h"
#include "compiler/import/onnx/call.h"

#define ONNX_CONVOLUTION_ATTRIBUTES "auto_pad:s dilations:I group:i kernel_shape:I pads:I strides:I"

typedef enum { AUTO_PAD_NOT_SET, AUTO_PAD_SAME_UPPER, AUTO_PAD_SAME_LOWER, AUTO_PAD_VALID } AutoPad;

AutoPad window_auto_pad(const Call *call);
// A window for each of `sizes`, with the strides, dilations and pads that the call states.
Window *window_attributes(const Call *call, Shape sizes);
// Holds a convolution's attributes to its kernel, whose spatial sizes these are.
void window_check_kernel(const Call *call, Shape sizes);
// As window_attributes, with the padding that auto_pad asks for over axes of the sizes `spatial`.
Window *window_over(const Call *call, Shape sizes, Shape spatial);
// From the window's first element to its last.
const Expr *window_extent(const Call *call, const Window *window);
// Pads the axes from 2 on.
Tensor *window_pad(const Call *call, Tensor *tensor, const Window *windows, const Expr *value);
