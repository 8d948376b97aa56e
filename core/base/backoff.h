/* Exponential back-off with jitter. */
#pragma once

#include <stdint.h>

struct backoff {
    uint64_t base, limit;
    unsigned failures; /* zero it after a success */
};

/* Counts a failure and returns how long to wait: between half and all of base * 2^failures, which
 * is capped at the limit. */
uint64_t backoff_next(struct backoff *backoff);
