#include "binding/module.h"

void open_watching(lua_State *L)
{
    (void)L;
}
