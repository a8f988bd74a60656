// The targets that a model's file is built for.
#pragma once

#include "submit/model_file.h"

// Spells out those that `targets` leaves to the file. An empty list becomes the default: each base
// target, and those that have faster instructions for this model's products.
Status targets_settle(ModelFile *file, TextList *targets, Error *error);
