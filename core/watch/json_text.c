#include "watch/json_text.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

json_t *json_text_read(struct span text, struct error *error)
{
    if (text.size >= 3 && memcmp(text.data, "\xEF\xBB\xBF", 3) == 0)
        text = (struct span){text.data + 3, text.size - 3};
    json_error_t why;
    json_t *value =
        json_loadb(text.size ? text.data : "", text.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, &why);
    if (value)
        return value;
    /* jansson leaves the text empty after some failed allocations. */
    if (!why.text[0] || json_error_code(&why) == json_error_out_of_memory)
        error_no_memory(error);
    else
        error_set(error, "bad_json", "bad JSON at line %d, column %d: %s", why.line, why.column,
                  why.text);
    return NULL;
}

static bool survives(double number, int digits)
{
    char text[32];
    snprintf(text, sizeof text, "%.*g", digits, number);
    return strtod(text, NULL) == number;
}

/* jansson has one precision for a whole text, and its default writes 0.1 as 0.10000000000000001. */
static bool all_survive(json_t *value, int digits)
{
    size_t index;
    const char *key;
    json_t *item;
    json_array_foreach (value, index, item)
        if (!all_survive(item, digits))
            return false;
    json_object_foreach (value, key, item)
        if (!all_survive(item, digits))
            return false;
    return !json_is_real(value) || survives(json_real_value(value), digits);
}

char *json_text_write(json_t *value, bool pretty)
{
    int digits = DBL_DIG;
    while (digits < DBL_DECIMAL_DIG && !all_survive(value, digits))
        digits++;
    return json_dumps(value, JSON_ENCODE_ANY | JSON_SORT_KEYS | JSON_REAL_PRECISION(digits) |
                                 (pretty ? JSON_INDENT(2) : JSON_COMPACT));
}
