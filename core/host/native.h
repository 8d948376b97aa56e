/* require "tenure.host.native": what the host's Lua files need from C. */
#pragma once

#include <lua.h>
#include <stdbool.h>

/* Each adds its part to the table on top of the stack. */
void open_environment(lua_State *L, char **arguments);
void open_stopping(lua_State *L);
void open_activity(lua_State *L);
void open_operations(lua_State *L);
void open_signals(lua_State *L);

/* Whether it is a HUP that the host was started to ignore. */
bool signal_is_nohup(int number);
