/* Conversion between Lua values and jansson's. */
#pragma once

#include <jansson.h>
#include <lua.h>

#include "base/error.h"

enum {
    JSON_DEPTH_LIMIT = 200
};

/* Converts the value at `index`, which errors call `name`. Never raises; returns NULL on failure.
 */
json_t *to_json(lua_State *L, int index, const char *name, struct error *error);

/* Pushes the value and returns true, or pushes nothing if it is nested too deeply. Raises without
 * memory. */
bool push_json(lua_State *L, json_t *value);
