/* Helpers for text that people type. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A piece of a longer string; not terminated. Print it with "%.*s" and SPAN_ARGS. */
struct span {
    const char *data;
    size_t size;
};

#define SPAN_ARGS(span) (int)(span).size, (span).data

struct span span_of(const char *string);

/* Without white space at either end, or a byte order mark at the start. */
struct span span_trim(struct span span);

/* Decodes the character at the start of `text` and returns its length, or 0 if it is not UTF-8. */
size_t text_decode(struct span text, uint32_t *character);

/* The entry of the NULL-terminated `names` that `typed` most resembles; NULL if there are none. */
const char *text_nearest(const char *typed, const char *const names[]);
