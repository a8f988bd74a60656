// How a function's feeds appear among its inputs and results, after all the others. There is a
// queue for each direction, type of item and replica, and the first dimension of its tensor counts
// items.
#pragma once

// An input: the items to take.
#define FEED_IN "#infeed"
// An input that is room for items, and a result that is the same with the items in it.
#define FEED_OUT "#outfeed"
// The i32 result after that: how many items were put. Those past the room were dropped.
#define FEED_OUT_COUNT "#outfeed.count"
