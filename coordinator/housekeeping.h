// What no request asks for: taking back the leases of the silent and the dead, and seeing to the
// builds that nobody is left to work on.
#pragma once

#include "coordinator/state.h"

Status housekeeping_start(Coordinator *coordinator, Error *error);
// An embedded coordinator's builds end here.
void housekeeping_stop(Coordinator *coordinator);
