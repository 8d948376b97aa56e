#include "binding/module.h"

void open_proxy(lua_State *L)
{
    (void)L;
}
