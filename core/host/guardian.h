/* The guardian: the parent of the worker, which runs the script. It kills a worker whose work
 * outlasts its term, and when the worker dies it ends all that the worker left behind. */
#pragma once

#include <stdbool.h>

enum {
    EXIT_TERM_LOST = 123 /* work had to be stopped, because its term was over */
};

/* Forks, and returns only in the worker. Call it before any thread starts. The guardian passes an
 * INT on as it is if `relays_interrupt`, and otherwise as TERM, which os.execute cannot swallow. */
void guardian_fork(char **arguments, bool relays_interrupt);
