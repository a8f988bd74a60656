// Noticing that a store is a copy, which may lack what the original went on to do.
//
// Such a farm starts an epoch: the time, in milliseconds. Its builds are numbered from there, so no
// number is given twice, however many copies are restored and in whatever order.
#pragma once

#include "coordinator/state.h"

// Call it before the coordinator joins its peers. It tells the operator what may have been lost.
Status restore_notice(Coordinator *coordinator, Database *index, Error *error);
