#include "binding/module.h"

void open_elections(lua_State *L)
{
    (void)L;
}
