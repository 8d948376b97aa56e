/* Shares the server's one watch a path among all who are interested, and removes it after the
 * last. */
#include "base/containers.h"
#include "zk/private.h"

struct watched_path {
    UT_hash_handle hh;
    struct zk_watch *watches;
    struct watched_path *prev, *next; /* among the unwanted */
    unsigned pins;
    bool data_armed, children_armed;
    char path[];
};

static void withdraw(struct zk_session *session, struct watched_path *path)
{
    if (!path->prev)
        return;
    DL_DELETE(session->watches.unwanted, path);
    path->prev = NULL;
}

static void forget(struct zk_session *session, struct watched_path *path)
{
    withdraw(session, path);
    HASH_DELETE(hh, session->watches.paths, path);
    free(path);
}

static void disarm_unwanted(struct zk_turn *turn)
{
    struct zk_session *session = CONTAINER_OF(turn, struct zk_session, watches.disarm);
    while (session->watches.unwanted && zk_has_room(session)) {
        if (!session->closing) /* or they are about to go all at once */
            request_disarm(session, session->watches.unwanted->path);
        forget(session, session->watches.unwanted);
    }
    if (session->watches.unwanted)
        zk_turn_wait(session, turn, disarm_unwanted);
}

static void review(struct zk_session *session, struct watched_path *path)
{
    if (path->watches || path->pins > 0)
        return;
    if (!path->data_armed && !path->children_armed) {
        forget(session, path);
    } else if (!path->prev) {
        DL_APPEND(session->watches.unwanted, path);
        zk_turn_wait(session, &session->watches.disarm, disarm_unwanted);
    }
}

bool zk_watch_add(struct zk_session *session, struct zk_watch *watch, const char *path,
                  void (*fired)(struct zk_watch *, enum zk_event))
{
    size_t size = strlen(path);
    struct watched_path *entry;
    HASH_FIND(hh, session->watches.paths, path, size, entry);
    if (!entry) {
        entry = calloc(1, sizeof *entry + size + 1);
        if (!entry)
            return false;
        memcpy(entry->path, path, size + 1);
        HASH_ADD_KEYPTR(hh, session->watches.paths, entry->path, size, entry);
        if (!HASH_ADDED(entry)) {
            free(entry);
            return false;
        }
    }
    withdraw(session, entry);
    *watch = (struct zk_watch){.fired = fired, .path = entry};
    /* At the front, so that one added while the others are being told does not hear that event. */
    DL_PREPEND(entry->watches, watch);
    return true;
}

void zk_watch_remove(struct zk_session *session, struct zk_watch *watch)
{
    struct watched_path *path = watch->path;
    if (!path)
        return;
    if (session->watches.next_told == watch)
        session->watches.next_told = watch->next;
    DL_DELETE(path->watches, watch);
    watch->path = NULL;
    review(session, path);
}

const char *zk_watch_path(const struct zk_watch *watch)
{
    return watch->path->path;
}

void watches_pin(struct watched_path *path)
{
    path->pins++;
}

void watches_unpin(struct zk_session *session, struct watched_path *path, enum zk_op_type read,
                   enum zk_result result)
{
    if (result == ZK_OK || (result == ZK_NO_NODE && read == ZK_EXISTS))
        *(read == ZK_CHILDREN ? &path->children_armed : &path->data_armed) = true;
    path->pins--;
    review(session, path);
}

void watches_fire(struct zk_session *session, const char *path, enum zk_event event)
{
    struct watched_path *entry;
    HASH_FIND_STR(session->watches.paths, path, entry);
    if (!entry)
        return;
    entry->data_armed &= event == ZK_EVENT_CHILDREN;
    entry->children_armed &= event != ZK_EVENT_CHILDREN && event != ZK_EVENT_DELETED;
    entry->pins++;
    for (struct zk_watch *watch = entry->watches; watch; watch = session->watches.next_told) {
        session->watches.next_told = watch->next;
        watch->fired(watch, event);
    }
    entry->pins--;
    review(session, entry);
}

void watches_reset(struct zk_session *session)
{
    struct watched_path *path, *next;
    HASH_ITER (hh, session->watches.paths, path, next) {
        path->data_armed = path->children_armed = false;
        review(session, path);
    }
}
