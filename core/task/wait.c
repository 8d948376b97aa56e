#include "task/wait.h"

#include <lauxlib.h>

#include "base/clock.h"
#include "base/containers.h"
#include "task/task.h"

void waiter_leave(struct waiter *waiter)
{
    if (waiter->prev) {
        DL_DELETE(waiter->wait.queue->waiters, waiter);
        waiter->prev = NULL;
    }
    if (waiter->timer.active)
        timer_stop(&waiter->runtime->loop, &waiter->timer);
}

static void wake(struct waiter *waiter)
{
    waiter_leave(waiter);
    waiter->woken = true;
    if (waiter->task)
        task_make_ready(waiter->task);
}

void wait_wake(struct wait_queue *queue)
{
    while (queue->waiters)
        wake(queue->waiters);
}

static void on_deadline(struct timer *timer)
{
    struct waiter *waiter = CONTAINER_OF(timer, struct waiter, timer);
    waiter->expired = true;
    wake(waiter);
}

static void enlist(struct waiter *waiter)
{
    waiter->woken = false;
    if (waiter->wait.queue)
        DL_APPEND(waiter->wait.queue->waiters, waiter);
    timer_start(&waiter->runtime->loop, &waiter->timer, waiter->wait.deadline, on_deadline);
}

void wait_turn(lua_State *L, struct runtime *runtime, const bool *done)
{
    bool runs_tasks = !runtime->current;
    mailbox_recover(&runtime->mailbox);
    loop_flush(&runtime->loop);
    bool busy = !done || *done || runtime->mailbox.count > 0 || (runs_tasks && runtime->ready);
    loop_poll(&runtime->loop, !busy);
    mailbox_deliver(&runtime->mailbox, L);
    if (runs_tasks)
        task_run_ready(L, runtime);
    loop_flush(&runtime->loop);
}

static int resume_wait(lua_State *L, int status, lua_KContext context)
{
    (void)status;
    struct task *task = (struct task *)context;
    struct waiter *waiter = &task->waiter;
    if (task->runtime->current != task)
        return luaL_error(L, "a task's coroutine must not be resumed by hand");
    int results = waiter->wait.check(L, waiter->wait.subject, waiter->expired);
    if (results != WAIT_PENDING)
        return results;
    enlist(waiter);
    task->waiting = true;
    return lua_yieldk(L, 0, context, resume_wait);
}

static int turn_until_woken(lua_State *L)
{
    struct waiter *waiter = lua_touserdata(L, 1);
    struct task *task = waiter->runtime->current;
    while (!waiter->woken) {
        /* A task that cannot yield cannot be closed either, so it is unwound with an error. */
        if (task && task_must_stop(task)) {
            task->unwinding = true;
            return luaL_error(L, "the task was cancelled");
        }
        wait_turn(L, waiter->runtime, &waiter->woken);
    }
    return 0;
}

static int block(lua_State *L, struct runtime *runtime, struct wait wait)
{
    struct waiter waiter = {.wait = wait, .runtime = runtime};
    luaL_checkstack(L, 2, NULL);
    for (;;) {
        /* Protected, because the waiter is on the C stack and must not stay on the queue. */
        lua_pushcfunction(L, turn_until_woken);
        lua_pushlightuserdata(L, &waiter);
        enlist(&waiter);
        int status = lua_pcall(L, 1, 0, 0);
        waiter_leave(&waiter);
        runtime_announce(runtime);
        if (status != LUA_OK)
            return lua_error(L);
        int results = wait.check(L, wait.subject, waiter.expired);
        if (results != WAIT_PENDING)
            return results;
    }
}

static bool can_yield(lua_State *L, const struct runtime *runtime)
{
    return runtime->current && runtime->current->thread == L && lua_isyieldable(L);
}

bool wait_runs_tasks(lua_State *L, const struct runtime *runtime)
{
    return can_yield(L, runtime) || (!runtime->current && !runtime_in_finalizer(L));
}

int wait_for(lua_State *L, struct runtime *runtime, struct wait wait)
{
    int results = wait.check(L, wait.subject, false);
    if (results != WAIT_PENDING)
        return results;
    if (can_yield(L, runtime)) {
        struct task *task = runtime->current;
        task->waiter = (struct waiter){.wait = wait, .runtime = runtime, .task = task};
        task->waiting = true;
        enlist(&task->waiter);
        return lua_yieldk(L, 0, (lua_KContext)task, resume_wait);
    }
    if (runtime_in_finalizer(L))
        return luaL_error(L, "a __gc metamethod cannot wait");
    if (runtime->current && wait.needs_tasks)
        return luaL_error(L,
                          "%s cannot wait for other tasks here, where this task cannot yield "
                          "(in a coroutine of your own, require, a comparator or clean-up)",
                          wait.needs_tasks);
    return block(L, runtime, wait);
}
