/* A small `lua5.4` for the sanitizer builds, whose runtime must be part of the program. Preloading
 * it into the stock interpreter would also force it on Java, Redis and every other child.
 *
 * Usage: lua5.4 [-e CODE]... [FILE [ARGUMENT]...] */
#include <lauxlib.h>
#include <lualib.h>
#include <string.h>

static int run(lua_State *L)
{
    char **words = lua_touserdata(L, 1);
    int script = 1, count = 0;
    while (words[script] && strcmp(words[script], "-e") == 0 && words[script + 1])
        script += 2;
    luaL_openlibs(L);
    lua_gc(L, LUA_GCGEN, 0, 0);
    lua_newtable(L);
    for (; words[count]; count++) {
        lua_pushstring(L, words[count]);
        lua_rawseti(L, -2, words[script] ? count - script : count);
    }
    lua_setglobal(L, "arg");
    for (int i = 2; i < script; i += 2) {
        if (luaL_loadbuffer(L, words[i], strlen(words[i]), "=(command line)") != LUA_OK)
            return lua_error(L);
        lua_call(L, 0, 0);
    }
    if (!words[script])
        return 0;
    if (luaL_loadfile(L, words[script]) != LUA_OK)
        return lua_error(L);
    luaL_checkstack(L, count, NULL);
    for (int i = script + 1; i < count; i++)
        lua_pushstring(L, words[i]);
    lua_call(L, count - script - 1, 0);
    return 0;
}

static int add_traceback(lua_State *L)
{
    luaL_traceback(L, L, luaL_tolstring(L, 1, NULL), 1);
    return 1;
}

int main(int count, char **words)
{
    (void)count;
    lua_State *L = luaL_newstate();
    lua_pushcfunction(L, add_traceback);
    lua_pushcfunction(L, run);
    lua_pushlightuserdata(L, words);
    int status = lua_pcall(L, 1, 0, 1);
    if (status != LUA_OK)
        fprintf(stderr, "lua5.4: %s\n", lua_tostring(L, -1));
    lua_close(L);
    return status != LUA_OK;
}
