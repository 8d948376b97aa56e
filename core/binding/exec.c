#include "binding/module.h"

void open_exec(lua_State *L)
{
    (void)L;
}

void open_processes(lua_State *L)
{
    (void)L;
}
