/* require "tenure.host.native": what the host's Lua files need from C. */
#pragma once

#include <lua.h>

/* Each adds its part to the table on top of the stack. */
void open_environment(lua_State *L, char **arguments);
void open_stopping(lua_State *L);
void open_activity(lua_State *L);
