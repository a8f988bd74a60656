// NumPy's .npy files, versions 1 to 3. bf16 is the type V2.
#pragma once

#include "base/host_tensor.h"

// The tensor points into `file` or, where that is in Fortran order, big-endian or misaligned, into
// `storage`, which starts empty.
Status npy_parse(Bytes file, HostTensor *tensor, Buffer *storage, Error *error);
Status npy_write(const char *path, const HostTensor *tensor, Error *error);
