/* A failure as users see it: a code for programs and a sentence for people. */
#pragma once

#include <stdbool.h>

struct error {
    const char *code; /* a static string such as "timeout"; NULL while there is no error */
    char message[512];
};

/* Fills in the error and returns false, so that a function can `return error_set(...)`. */
__attribute__((format(printf, 3, 4))) bool error_set(struct error *error, const char *code,
                                                     const char *format, ...);

/* As error_set, for a failed allocation. */
bool error_no_memory(struct error *error);

bool error_is(const struct error *error, const char *code);
