#include "binding/module.h"

void open_zookeeper(lua_State *L)
{
    (void)L;
}

void open_zookeeper_internals(lua_State *L)
{
    (void)L;
}
