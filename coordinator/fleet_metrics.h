// The series of /metrics that each device has.
#pragma once

#include "artifacts/database.h"

Status fleet_metrics_append(Database *index, Buffer *text, Error *error);
