/* Finds the least loaded member, overall or for one key, without looking at them all.
 * No I/O and no lock. Zeroed, all these structures are empty. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"

enum {
    /* Beyond so many pairs of member and key that only our own picks speak for, the oldest go. */
    LOADS_GUESS_LIMIT = 100 * 1000
};

struct ranked {
    double amount; /* as reported, plus one for each pick since */
    uint64_t last_pick;
    struct load *load;
    size_t place; /* in its heap, from 1; or 0 */
};

struct heap {
    struct ranked **entries;
    size_t count, capacity;
};

/* The load of one member. It lives inside the member. */
struct load {
    const char *id;
    struct ranked overall;
    double capacity;
    struct tally *tallies;
};

struct loads {
    struct heap overall; /* the members that are offered and have room */
    size_t member_count;
    uint64_t picks;
    struct load_key *keys;
    struct tally *guesses;
    size_t guess_count;
};

/* Takes a new member in. Returns false without memory. */
bool loads_add(struct loads *loads, struct load *load, const char *id);
void loads_remove(struct loads *loads, struct load *load);

/* Replaces what was known, own picks too, with a number, an object of numbers or NULL. The member
 * is withdrawn until it is offered again. Returns false without memory. */
bool loads_report(struct loads *loads, struct load *load, json_t *report, double capacity);

/* Says whether the member may be picked while it has room. */
void loads_offer(struct loads *loads, struct load *load, bool offered);

/* The least loaded member with room, for the key if there is one, and in `amount` that load. Among
 * those with nothing for the key it is the least loaded overall. NULL if there is none. */
struct load *loads_least(const struct loads *loads, const struct span *key, double *amount);

/* Counts a pick of what loads_least returned. Returns false without memory. */
bool loads_count_pick(struct loads *loads, struct load *load, const struct span *key);

/* All members must have been removed. */
void loads_free(struct loads *loads);
