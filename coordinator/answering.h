// Signs the answer that tells a device which build a reference resolves to.
#pragma once

#include "artifacts/answer.h"
#include "coordinator/names.h"
#include "coordinator/request.h"

// Appends the start of the reply of artifacts/answer.h. The caller is inside the transaction in
// which it found the build.
Status answer_append(Request *request, const Reference *reference, const FoundBuild *build,
                     const char *nonce, const Asker *asker, Buffer *reply, Error *error);
