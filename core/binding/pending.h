/* One piece of work on the control thread that a call waits for. It sits in a to-be-closed stack
 * slot, so it is given up as soon as the call returns or its task is cancelled. */
#pragma once

#include "task/wait.h"

struct pending {
    struct runtime *runtime;
    struct note note; /* for the core to post */
    struct wait_queue waiters;
    struct resource resource;
    void *work;
    void (*free_work)(void *work); /* called under the control lock */
};

/* Pushes a to-be-closed userdata of `size` bytes, zeroed, which begins with a struct pending. */
void *pending_push(lua_State *L, size_t size, void (*free_work)(void *));

/* As wait_for, with the pending as the subject. Fails if there is no work, for lack of memory. */
int pending_await(lua_State *L, struct pending *pending, wait_check check);

void pending_define(lua_State *L);
