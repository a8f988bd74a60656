// Deleting from a database writes to its log first. So a store keeps some of its disk back in a
// file, which a collection or a rollback spends when the disk is full. None of these can fail: the
// write that needed the room reports it.
#pragma once

#include "artifacts/store.h"

// Makes the reserve as whole as the disk allows, unless it is being spent.
void reserve_refill(const Store *store);
// On a full disk, frees just enough of it to open the store.
void reserve_make_way(const Store *store);
// Whether the disk is too full for a collection to write freely.
bool reserve_is_needed(const Store *store);
// Frees all of it, and keeps it so until the lock is released.
void reserve_spend(const Store *store, FileLock *lock);

// Weights leave room for the index, so that tags still move once uploads have filled the disk.
// STATUS_EXHAUSTED if these bytes would not.
Status reserve_check_room(const Store *store, int64_t bytes, Error *error);
