/* The request to stop, from a signal or from Lua, and the time limit on obeying it. Both live on
 * the control loop, so the limit holds while Lua is stuck. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/containers.h"
#include "base/control.h"
#include "base/log.h"
#include "binding/arguments.h"
#include "host/native.h"
#include "task/task.h"

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};

static struct {
    /* Under the control lock: */
    uv_signal_t signals[COUNT_OF(stop_signals)];
    struct timer limit;
    uint64_t timeout;
    bool requested;
    struct note note; /* it has a mailbox for as long as the Lua state lives */

    /* For the Lua thread: */
    struct runtime *runtime;
    struct resource resource;
    struct wait_queue waiters;
    bool delivered;
} stopping;

static void on_limit(struct timer *timer)
{
    (void)timer;
    log_error("the script did not stop within %g s (see --stop-timeout)",
              clock_seconds(stopping.timeout));
    _exit(EXIT_FAILURE);
}

static void request(void)
{
    if (stopping.requested || !stopping.note.mailbox)
        return;
    stopping.requested = true;
    timer_start(control_loop(), &stopping.limit, clock_after(stopping.timeout), on_limit);
    note_post(&stopping.note);
}

static void on_signal(uv_signal_t *handle, int number)
{
    (void)handle;
    if (!stopping.requested)
        log_info("stopping on SIG%s", sigabbrev_np(number));
    request();
}

static void deliver(struct note *note, void *context)
{
    (void)note, (void)context;
    stopping.delivered = true;
    wait_wake(&stopping.waiters);
}

static void release(struct resource *resource)
{
    control_lock();
    note_cancel(&stopping.note);
    stopping.note.mailbox = NULL;
    control_unlock();
    runtime_forget(stopping.runtime, resource);
}

static bool is_nohup(int number)
{
    struct sigaction action;
    return number == SIGHUP && sigaction(number, NULL, &action) == 0 &&
           action.sa_handler == SIG_IGN;
}

/* watch_signals(timeout): from now on INT, TERM and HUP request the stop. Starts a thread. */
static int watch_signals(lua_State *L)
{
    uint64_t timeout = check_duration(L, 1);
    struct error error;
    if (stopping.runtime)
        return luaL_error(L, "the signals are watched already");
    if (!control_start(&error))
        return luaL_error(L, "%s", error.message);
    stopping.runtime = runtime_get(L);
    runtime_keep(stopping.runtime, &stopping.resource, release);
    sigset_t watched;
    sigemptyset(&watched);
    control_lock();
    stopping.timeout = timeout;
    stopping.note = (struct note){.mailbox = &stopping.runtime->mailbox, .deliver = deliver};
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        if (is_nohup(stop_signals[i]))
            continue;
        uv_signal_init(&control_loop()->uv, &stopping.signals[i]);
        uv_signal_start(&stopping.signals[i], on_signal, stop_signals[i]);
        sigaddset(&watched, stop_signals[i]);
    }
    control_unlock();
    pthread_sigmask(SIG_UNBLOCK, &watched, NULL);
    return 0;
}

static int request_stop(lua_State *L)
{
    runtime_get(L);
    control_lock();
    request();
    control_unlock();
    return 0;
}

static int check_requested(lua_State *L, void *subject, bool expired)
{
    (void)L, (void)subject, (void)expired;
    return stopping.delivered ? 0 : WAIT_PENDING;
}

static int await_stop(lua_State *L)
{
    return wait_for(L, runtime_get(L),
                    (struct wait){&stopping.waiters, NEVER, check_requested, NULL, NULL});
}

void open_stopping(lua_State *L)
{
    static const luaL_Reg functions[] = {{"watch_signals", watch_signals},
                                         {"request_stop", request_stop},
                                         {"await_stop", await_stop},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
