#include "binding/module.h"

void open_redis(lua_State *L)
{
    (void)L;
}
