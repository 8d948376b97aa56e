#include "task/task.h"

#include <lauxlib.h>

#include "base/containers.h"
#include "base/log.h"

/* The user values of a task. Once it has ended, its coroutine's stack holds its results or error.
 */
enum {
    THREAD = 1,
    TRACEBACK = 2
};

/* Lua 5.4.4 does not count nested closes against the C stack. */
enum {
    MOST_NESTED_CLOSES = 16
};

void task_make_ready(struct task *task)
{
    struct runtime *runtime = task->runtime;
    if (task->prev || task_has_ended(task))
        return;
    DL_APPEND(runtime->ready, task);
    if (runtime->ready_count++ == 0)
        runtime_announce(runtime);
}

static void unready(struct task *task)
{
    if (!task->prev)
        return;
    DL_DELETE(task->runtime->ready, task);
    task->runtime->ready_count--;
    task->prev = NULL;
}

struct scope *task_current_scope(const struct runtime *runtime)
{
    return runtime->current ? runtime->current->member.scope : NULL;
}

void task_cancel(struct task *task)
{
    task->cancelled = true;
    if (task->state == TASK_SUSPENDED && task->shields == 0)
        task_make_ready(task);
}

static void stop_member(struct scope_member *member)
{
    task_cancel(CONTAINER_OF(member, struct task, member));
}

bool task_any_unstarted(const struct scope *scope)
{
    const struct scope_member *member;
    DL_FOREACH (scope->members, member)
        if (member->stop == stop_member && !CONTAINER_OF(member, struct task, member)->started)
            return true;
    return false;
}

bool task_must_stop(struct task *task)
{
    struct scope *scope = task->member.scope;
    if (scope && !scope->cancelled && !scope->is_active(scope))
        scope_cancel(scope);
    return task->cancelled && task->shields == 0 && task->state != TASK_CLOSING;
}

static int record_traceback(lua_State *L)
{
    luaL_traceback(L, L, NULL, 1);
    lua_setiuservalue(L, lua_upvalueindex(1), TRACEBACK);
    return 1;
}

static int body_ended(lua_State *L, int status, lua_KContext context)
{
    ((struct task *)context)->raised = status != LUA_OK && status != LUA_YIELD;
    return lua_gettop(L) - 1;
}

/* Runs the function under a protected call, so that <close> handlers may yield after an error. */
static int body(lua_State *L)
{
    lua_getupvalue(L, 1, 1);
    lua_KContext task = (lua_KContext)lua_touserdata(L, -1);
    lua_pop(L, 1);
    return body_ended(L, lua_pcallk(L, lua_gettop(L) - 2, LUA_MULTRET, 1, task, body_ended), task);
}

struct task *task_spawn(lua_State *L, struct runtime *runtime, struct scope *scope, int arguments)
{
    luaL_checkstack(L, 4, NULL);
    struct task *task = lua_newuserdatauv(L, sizeof *task, 2);
    *task = (struct task){.runtime = runtime};
    luaL_setmetatable(L, TASK_TYPE);
    task->thread = lua_newthread(L);
    lua_setiuservalue(L, -2, THREAD);
    if (!lua_checkstack(task->thread, arguments + 3))
        luaL_error(L, "too many arguments for a task");
    int first = lua_gettop(L) - arguments - 1;
    lua_insert(L, first);
    lua_pushcfunction(L, body);
    lua_pushvalue(L, first);
    lua_pushcclosure(L, record_traceback, 1);
    lua_rotate(L, first + 1, 2);
    lua_xmove(L, task->thread, arguments + 3);
    lua_pushvalue(L, first);
    task->anchor = luaL_ref(L, LUA_REGISTRYINDEX);
    scope_join(scope, &task->member, stop_member);
    task_make_ready(task);
    return task;
}

static void push_error(lua_State *L, const struct task *task)
{
    if (lua_gettop(task->thread) == 0 || !lua_checkstack(task->thread, 1)) {
        lua_pushliteral(L, "the task's coroutine was closed");
        return;
    }
    lua_pushvalue(task->thread, -1);
    lua_xmove(task->thread, L, 1);
}

static int log_failure(lua_State *L)
{
    push_error(L, lua_touserdata(L, 1));
    const char *message = luaL_tolstring(L, -1, NULL);
    lua_getiuservalue(L, 1, TRACEBACK);
    log_message(LOG_LEVEL_ERROR, span_of(message), lua_tostring(L, -1));
    return 0;
}

/* Returns whether the task stays anchored, for run or step to raise its error. */
static bool report_failure(lua_State *L, struct task *task)
{
    struct runtime *runtime = task->runtime;
    struct scope *scope = task->member.scope;
    if (task->joiners.waiters)
        return false;
    bool kept = !scope && !runtime->failure;
    if (kept)
        runtime->failure = task;
    if (scope) {
        scope->failed = true;
        note_post(scope->changed);
    }
    /* A program that never calls run or step still hears of it. */
    if (!kept || !(runtime->serving || runtime->embedded)) {
        lua_pushcfunction(L, log_failure);
        lua_rawgeti(L, LUA_REGISTRYINDEX, task->anchor);
        if (lua_pcall(L, 1, 0, 0) != LUA_OK) {
            lua_pop(L, 1);
            log_error("a task failed with an error that cannot be shown");
        }
    }
    return kept;
}

static void end(lua_State *L, struct task *task, enum task_state state)
{
    waiter_leave(&task->waiter);
    unready(task);
    task->state = state;
    bool kept = state == TASK_FAILED && report_failure(L, task);
    scope_leave(&task->member);
    wait_wake(&task->joiners);
    wait_wake(&task->watchers);
    if (task->on_end)
        task->on_end(task);
    if (!kept)
        luaL_unref(L, LUA_REGISTRYINDEX, task->anchor);
}

static void close_task(lua_State *L, struct task *task)
{
    struct runtime *runtime = task->runtime;
    struct task *outer = runtime->current;
    waiter_leave(&task->waiter);
    task->state = TASK_CLOSING;
    runtime->current = task;
    runtime->nested_closes++;
    int status = lua_resetthread(task->thread);
    runtime->nested_closes--;
    runtime->current = outer;
    end(L, task, status == LUA_OK ? TASK_CANCELLED : TASK_FAILED);
}

void task_cancel_now(lua_State *L, struct task *task)
{
    task_cancel(task);
    if (task->state == TASK_SUSPENDED && task->shields == 0 && task->thread != L &&
        task->runtime->nested_closes < MOST_NESTED_CLOSES && !runtime_in_finalizer(L))
        close_task(L, task);
}

static void resume(lua_State *L, struct task *task)
{
    int arguments = task->started ? 0 : lua_gettop(task->thread) - 1, results = 0;
    task->started = true;
    task->waiting = false;
    task->state = TASK_RUNNING;
    task->runtime->current = task;
    int status = lua_resume(task->thread, L, arguments, &results);
    task->runtime->current = NULL;
    if (status == LUA_YIELD) {
        lua_pop(task->thread, results);
        task->state = TASK_SUSPENDED;
        /* A plain coroutine.yield() gives the other tasks a turn. */
        if (!task->waiting || (task->cancelled && task->shields == 0))
            task_make_ready(task);
    } else if (status == LUA_OK && !task->raised) {
        end(L, task, TASK_RETURNED);
    } else {
        end(L, task, task->unwinding ? TASK_CANCELLED : TASK_FAILED);
    }
}

void task_run_ready(lua_State *L, struct runtime *runtime)
{
    /* Those that become ready meanwhile wait for the next turn, so that I/O is never starved. */
    for (size_t left = runtime->ready_count; left > 0 && runtime->ready; left--) {
        struct task *task = runtime->ready;
        bool stop = task_must_stop(task);
        unready(task);
        if (stop)
            close_task(L, task);
        else
            resume(L, task);
    }
}

int task_push_outcome(lua_State *L, int index, bool traced)
{
    struct task *task = lua_touserdata(L, index);
    if (task->runtime->failure == task) {
        task->runtime->failure = NULL;
        luaL_unref(L, LUA_REGISTRYINDEX, task->anchor);
    }
    if (task->state == TASK_FAILED) {
        push_error(L, task);
        if (traced && lua_type(L, -1) == LUA_TSTRING) {
            lua_pushliteral(L, "\n");
            if (lua_getiuservalue(L, index, TRACEBACK) == LUA_TSTRING)
                lua_concat(L, 3);
            else
                lua_pop(L, 2);
        }
        return lua_error(L);
    }
    int count = task->state == TASK_RETURNED ? lua_gettop(task->thread) : 0;
    if (!lua_checkstack(L, count) || !lua_checkstack(task->thread, 1))
        return luaL_error(L, "too many results from a task");
    for (int i = 1; i <= count; i++) {
        lua_pushvalue(task->thread, i);
        lua_xmove(task->thread, L, 1);
    }
    return count;
}

void task_raise_failure(lua_State *L, struct runtime *runtime)
{
    if (!runtime->failure)
        return;
    lua_rawgeti(L, LUA_REGISTRYINDEX, runtime->failure->anchor);
    task_push_outcome(L, lua_gettop(L), true);
}
