#pragma once

#include "base/error.h"

/* Starts a thread that is never joined. Signals are the program's business: it takes none. */
bool thread_start(void *(*run)(void *), void *argument, struct error *error);
