#include "binding/module.h"

void open_json(lua_State *L)
{
    (void)L;
}
