// What a CI service's environment says of the job that this process is part of.
#pragma once

#include <jansson.h>
#include <stdbool.h>

// Whether this runs under GitHub Actions or GitLab.
bool ci_service_is_present(void);
// If so, adds the labels "commit", "branch", "job", "job_url" and "repository" to a JSON object,
// but none that it has already.
void ci_labels_add(json_t *labels);
