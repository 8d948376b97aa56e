/* What every fuzz target shares: its input, taken apart from the front, and its checks. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

/* Each target defines this. */
void fuzz(struct span input);

/* Unlike assert, it is there in every build. */
#define REQUIRE(condition) \
    ((condition) ? (void)0 : fail_requirement(__FILE__, __LINE__, #condition))
_Noreturn void fail_requirement(const char *file, int line, const char *condition);

/* Past the end of the input, these give zero or nothing. */
unsigned next_byte(struct span *input);
struct span next_text(struct span *input); /* as long as its first byte says */

/* Takes what precedes the separator, or all. It is a copy, so that the sanitizer sees a read past
 * its end, and is valid until `fuzz` returns. */
struct span next_field(struct span *input, char separator);

/* Terminated, and valid as long. */
char *as_string(struct span text);

/* A failure has that code and says why. */
void require_error(const struct error *error, const char *code);
