/* Time is nanoseconds on CLOCK_BOOTTIME, which keeps counting while the machine is suspended. */
#pragma once

#include <stdint.h>

#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define NEVER UINT64_MAX

uint64_t clock_now(void);

/* The time `duration` from now. A duration of NEVER gives NEVER. */
uint64_t clock_after(uint64_t duration);

static inline double clock_seconds(uint64_t ns)
{
    return (double)ns / (double)SECOND;
}
