#include "artifacts/target.h"

bool target_has(const Target *target, Feature feature) {
    return (target->features >> feature) & 1;
}
