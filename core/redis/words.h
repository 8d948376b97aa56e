/* Takes apart the text that Redis sends, which is neither terminated nor trusted. */
#pragma once

#include <stdbool.h>

#include "base/address.h"

bool word_is(struct span word, const char *text);
bool word_is_any_case(struct span word, const char *text);
bool words_contain(struct span text, const char *part);

/* If the text begins with `prefix`, drops that and returns true. */
bool words_skip(struct span *text, const char *prefix);

/* Take what comes before the first separator, or after the last; all of it if there is none. */
struct span words_shift(struct span *text, char separator);
struct span words_pop(struct span *text, char separator);

/* Digits only, and no more than `most`. */
bool word_to_number(struct span word, uint64_t most, uint64_t *number);

/* A host as Redis announces it, so IPv6 without brackets. Refuses "" and "?". */
bool word_to_address(struct span host, uint64_t port, struct address *address);

bool same_address(const struct address *a, const struct address *b);
