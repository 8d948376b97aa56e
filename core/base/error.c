#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool error_set(struct error *error, const char *code, const char *format, ...)
{
    /* Formatted aside, because the arguments may quote the message that this one replaces. */
    struct error fresh = {.code = code};
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
    *error = fresh;
    return false;
}

bool error_no_memory(struct error *error)
{
    return error_set(error, "no_memory", "out of memory");
}

bool error_is(const struct error *error, const char *code)
{
    return error->code && strcmp(error->code, code) == 0;
}
