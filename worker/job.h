// The compiler's two jobs, from the message that hands one out to the message of its result.
#pragma once

#include "artifacts/message.h"

// The result is {"output": DIGEST}, with "demands" for a variant, and the packed blobs as
// attachments; or else {"failure": ERROR}.
void job_run(Bytes job, Message *result);
void job_fail(const Error *cause, Message *result);

// For `croft dump`. The request is {"target": TARGET, "stage": NAME or "all"}, with executables as
// attachments. The reply is {"parts": [[EXECUTABLE, STAGE], ...]}, with an attachment for each, or
// {"failure": ERROR}. The stage "variant" is the code itself.
void job_dump(Bytes request, Message *reply);
