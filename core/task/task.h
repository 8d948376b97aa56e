/* Tasks: coroutines that the runtime schedules. Each is a Lua userdata, anchored until it ends.
 *
 * Cancelling closes the coroutine, so pcall cannot swallow it and <close> handlers run. */
#pragma once

#include "task/scope.h"
#include "task/wait.h"

#define TASK_TYPE "tenure.task"

enum task_state {
    TASK_SUSPENDED,
    TASK_RUNNING,
    TASK_CLOSING,
    TASK_RETURNED,
    TASK_FAILED,
    TASK_CANCELLED
};

struct task {
    struct runtime *runtime;
    lua_State *thread;
    int anchor;
    enum task_state state;
    struct scope_member member;        /* tasks that it spawns share its scope */
    void *owner;                       /* the handle whose callbacks it runs, if any */
    void (*on_end)(struct task *task); /* optional; calls no Lua */
    struct wait_queue joiners;         /* they take its error, if it fails */
    struct wait_queue watchers;        /* they only wait for its end */
    unsigned shields; /* while above zero it is cleaning up, and cancellation waits */
    bool cancelled;
    bool unwinding; /* it could not yield, so it was told of its cancellation by an error */
    bool started, raised;

    bool waiting;
    struct waiter waiter;
    struct task *prev, *next; /* in the runtime's ready queue */
};

/* Replaces the function and `arguments` values on top of the stack with a new task, which starts
 * at the next turn. `scope` may be NULL. */
struct task *task_spawn(lua_State *L, struct runtime *runtime, struct scope *scope, int arguments);

/* The scope of the running task, or NULL. */
struct scope *task_current_scope(const struct runtime *runtime);

static inline bool task_has_ended(const struct task *task)
{
    return task->state >= TASK_RETURNED;
}

/* Whether the scope has a task that is yet to run for the first time. */
bool task_any_unstarted(const struct scope *scope);

/* Has the task closed at the next turn, or once it yields. Calls no Lua. */
void task_cancel(struct task *task);

/* Cancels the task and, if it is suspended, closes it before returning. */
void task_cancel_now(lua_State *L, struct task *task);

/* Whether the task is cancelled, or its term is over, and it is not cleaning up. */
bool task_must_stop(struct task *task);

/* Pushes what the ended task at `index` returned and gives their number, or raises its error:
 * with its traceback if `traced`, else as it was. */
int task_push_outcome(lua_State *L, int index, bool traced);

/* Raises the error of a task that nobody joined, if there is one. */
void task_raise_failure(lua_State *L, struct runtime *runtime);

/* For the scheduler. */
void task_make_ready(struct task *task);
void task_run_ready(lua_State *L, struct runtime *runtime);
