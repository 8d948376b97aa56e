/* Linked into a copy of the module, whose calls for memory the linker sends here. It fails chosen
 * allocations: those of our C code and jansson's, or those of Lua. */
#include <errno.h>
#include <jansson.h>
#include <lauxlib.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/resource.h>

/* Allocations are counted down, and fail from 0 until `last`. */
struct famine {
    atomic_bool armed;
    atomic_llong left, last;
};

static struct famine in_c, in_lua;
/* LeakSanitizer can crash on the usual kind of thread-local storage in a loaded library. */
static _Thread_local bool spared __attribute__((tls_model("initial-exec")));

static bool strikes(struct famine *famine)
{
    if (!famine->armed || spared)
        return false;
    long long left = --famine->left;
    if (left > 0 || left < famine->last)
        return false;
    errno = ENOMEM;
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker's names */
#define WRAP(type, name, parameters, arguments)                 \
    type __real_##name parameters;                              \
    type __wrap_##name parameters                               \
    {                                                           \
        return strikes(&in_c) ? NULL : __real_##name arguments; \
    }

WRAP(void *, malloc, (size_t size), (size))
WRAP(void *, calloc, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, (void *old, size_t size), (old, size))
WRAP(void *, reallocarray, (void *old, size_t count, size_t size), (old, count, size))
WRAP(char *, strdup, (const char *text), (text))
WRAP(char *, strndup, (const char *text, size_t size), (text, size))
WRAP(FILE *, open_memstream, (char **text, size_t *size), (text, size))

int __wrap_asprintf(char **text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int size = strikes(&in_c) ? -1 : vasprintf(text, format, arguments);
    va_end(arguments);
    return size;
}

/* jansson 2.14's parser ignores a failure to grow its buffer, and then drops a character or writes
 * out of bounds. So it fails as a whole here, or not at all. */
json_t *__real_json_loadb(const char *text, size_t size, size_t flags, json_error_t *error);
json_t *__wrap_json_loadb(const char *text, size_t size, size_t flags, json_error_t *error)
{
    *error = (json_error_t){0};
    if (strikes(&in_c))
        return NULL;
    spared = true;
    json_t *value = __real_json_loadb(text, size, flags, error);
    spared = false;
    return value;
}
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */

static lua_Alloc plain_allocate;

/* Lua counts on shrinking to succeed. */
static void *allocate(void *context, void *old, size_t old_size, size_t size)
{
    bool grows = size > (old ? old_size : 0);
    return grows && strikes(&in_lua) ? NULL : plain_allocate(context, old, old_size, size);
}

/* begin("c" or "lua", n, count) fails that many allocations, from the nth. */
static int begin(lua_State *L)
{
    static const char *const kinds[] = {"c", "lua", NULL};
    struct famine *famine = luaL_checkoption(L, 1, NULL, kinds) == 0 ? &in_c : &in_lua;
    famine->left = luaL_checkinteger(L, 2);
    famine->last = 1 - luaL_checkinteger(L, 3);
    famine->armed = true;
    return 0;
}

/* finish() returns whether any allocation failed. */
static int finish(lua_State *L)
{
    struct famine *famine = in_c.armed ? &in_c : &in_lua;
    famine->armed = false;
    lua_pushboolean(L, famine->left <= 0);
    return 1;
}

/* limit_descriptors(count) */
static int limit_descriptors(lua_State *L)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = (rlim_t)luaL_checkinteger(L, 1);
    return setrlimit(RLIMIT_NOFILE, &limit) == 0 ? 0 : luaL_error(L, "cannot set the limit");
}

__attribute__((visibility("default"))) int luaopen_tenure_starve(lua_State *L)
{
    void *context;
    plain_allocate = lua_getallocf(L, &context);
    lua_setallocf(L, allocate, context);
    json_set_alloc_funcs(__wrap_malloc, free);
    lua_newtable(L);
    luaL_setfuncs(
        L,
        (const luaL_Reg[]){
            {"begin", begin}, {"finish", finish}, {"limit_descriptors", limit_descriptors}, {0}},
        0);
    return 1;
}
