#include "base/thread.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>

bool thread_start(void *(*run)(void *), void *argument, struct error *error)
{
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    int status = pthread_create(&thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (status != 0)
        return error_set(error, "system", "cannot start a thread: %s", strerror(status));
    pthread_detach(thread);
    return true;
}
