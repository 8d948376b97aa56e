#include "base/backoff.h"

#include <stdlib.h>
#include <sys/param.h>

uint64_t backoff_next(struct backoff *backoff)
{
    uint64_t delay = backoff->base;
    for (unsigned i = 0; i < backoff->failures && delay < backoff->limit; i++)
        delay *= 2;
    if (delay < backoff->limit)
        backoff->failures++;
    delay = MIN(delay, backoff->limit);
    return delay / 2 + delay / 2048 * arc4random_uniform(1024);
}
