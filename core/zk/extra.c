/* The requests that the C client lacks, or gets wrong, framed here: tree watches, the removal of
 * watches, and many reads in one request. */
#include "base/containers.h"
#include "zk/private.h"
#include "zk/wire.h"

enum {
    OP_REMOVE_WATCHES = 18,
    OP_MULTI_READ = 22,
    OP_ADD_WATCH = 106,
    PERSISTENT_RECURSIVE = 1,
    REQUEST_HEADER_SIZE = 12, /* length, xid, operation */
    PART_HEADER_SIZE = 9,     /* operation, whether it is the end, error */
    BATCH_SIZE = 60           /* nodes of a megabyte each still fit in a reply */
};

/* One frame, from its first byte until its answer. */
struct extra {
    struct expectation expectation;
    struct zk_session *session;
    struct extra *prev, *next;
    size_t count;
    uint8_t types[BATCH_SIZE];
    struct zk_request *requests[BATCH_SIZE];
};

static struct extra *new_extra(struct zk_session *session,
                               void (*answer)(struct expectation *, int, char *, size_t))
{
    struct extra *extra = calloc(1, sizeof *extra);
    if (extra) {
        extra->session = session;
        extra->expectation.answer = answer;
        DL_APPEND(session->extras.pending, extra);
    }
    return extra;
}

static void free_extra(struct extra *extra)
{
    DL_DELETE(extra->session->extras.pending, extra);
    free(extra);
}

static char *put_header(char *at, size_t frame_size, int32_t xid, int32_t operation)
{
    return put_int(put_int(put_int(at, (int32_t)frame_size - FRAME_PREFIX_SIZE), xid), operation);
}

static char *put_text(char *at, const char *text)
{
    size_t size = strlen(text);
    return mempcpy(put_int(at, (int32_t)size), text, size);
}

static char *put_part_header(char *at, int32_t operation, bool is_end)
{
    at = put_int(at, operation);
    *at++ = (char)is_end;
    return put_int(at, -1);
}

/* Gives every request of the frame the same result. */
static void answer_all(struct expectation *expectation, int status, char *body, size_t size)
{
    (void)body, (void)size;
    struct extra *extra = CONTAINER_OF(expectation, struct extra, expectation);
    for (size_t i = 0; i < extra->count; i++)
        request_complete(extra->requests[i], status, &(struct zk_reply){0});
    free_extra(extra);
}

/* Others count on a tree watch from when it is sent, and they all look again on a new connection.
 */
static void answer_tree(struct expectation *expectation, int status, char *body, size_t size)
{
    struct link *link = CONTAINER_OF(expectation, struct extra, expectation)->session->link;
    if (status != ZOK && !link->parting)
        link_fail(link, "the server did not set a watch");
    answer_all(expectation, status, body, size);
}

/* Both requests about watches are a path and a number. */
static bool send_about_watch(struct zk_session *session, const char *path, int32_t operation,
                             int32_t number)
{
    char frame[REQUEST_HEADER_SIZE + SERVER_PATH_SIZE + 8];
    size_t size = (size_t)(put_int(put_text(frame + REQUEST_HEADER_SIZE, path), number) - frame);
    bool adds = operation == OP_ADD_WATCH;
    put_header(frame, size, adds ? XID_TREE_WATCH : XID_EXTRA, operation);
    struct extra *extra = new_extra(session, adds ? answer_tree : answer_all);
    if (!extra)
        return false;
    extra->requests[0] = request_begin(session, size, NULL, NULL);
    if (!extra->requests[0]) {
        free_extra(extra);
        return false;
    }
    extra->count = 1;
    extra->expectation.type = ZK_DELETE; /* nothing in its reply matters */
    link_send_own(session->link, (struct span){frame, size}, &extra->expectation);
    return true;
}

enum zk_result extra_watch_tree(struct zk_session *session, const char *path)
{
    char full[SERVER_PATH_SIZE];
    if (!request_full_path(session, path, full))
        return ZK_REQUEST_TOO_LARGE;
    return send_about_watch(session, full, OP_ADD_WATCH, PERSISTENT_RECURSIVE) ? ZK_OK
                                                                               : ZK_NO_MEMORY;
}

/* The client would refuse to remove a watch that it does not know of, such as a tree's. */
void extra_disarm(struct zk_session *session, const char *path)
{
    char full[SERVER_PATH_SIZE];
    request_full_path(session, path, full);
    zoo_aremove_all_watches(session->link->client, full, ZWATCHTYPE_ANY, 1, NULL, NULL);
    if (!send_about_watch(session, full, OP_REMOVE_WATCHES, ZWATCHTYPE_ANY))
        link_fail(session->link, "out of memory"); /* a tree watch would hide later watches */
}

static void take_stat(struct cursor *cursor, struct Stat *stat)
{
    stat->czxid = take_number(cursor, 8);
    stat->mzxid = take_number(cursor, 8);
    stat->ctime = take_number(cursor, 8);
    stat->mtime = take_number(cursor, 8);
    stat->version = (int32_t)take_number(cursor, 4);
    stat->cversion = (int32_t)take_number(cursor, 4);
    stat->aversion = (int32_t)take_number(cursor, 4);
    stat->ephemeralOwner = take_number(cursor, 8);
    stat->dataLength = (int32_t)take_number(cursor, 4);
    stat->numChildren = (int32_t)take_number(cursor, 4);
    stat->pzxid = take_number(cursor, 8);
}

/* Each name moves back over its length, which makes room to terminate it where it lies. */
static int take_names(struct cursor *cursor, char *body, struct zk_reply *reply)
{
    size_t count = (size_t)take_number(cursor, 4);
    reply->children = calloc(count + 1, sizeof *reply->children);
    for (size_t i = 0; i < count; i++) {
        struct span name = take_bytes(cursor);
        char *moved = memmove(body + (name.data - body) - 1, name.data, name.size);
        moved[name.size] = '\0';
        if (reply->children)
            reply->children[reply->child_count++] = moved;
    }
    return reply->children ? ZOK : STATUS_NO_MEMORY;
}

/* The body has passed the screen. */
static void answer_reads(struct expectation *expectation, int status, char *body, size_t size)
{
    struct extra *extra = CONTAINER_OF(expectation, struct extra, expectation);
    if (status != ZOK) {
        answer_all(expectation, status, body, size);
        return;
    }
    struct cursor cursor = {body, body + size, true};
    for (size_t i = 0; i < extra->count; i++) {
        struct zk_reply reply = {0};
        int64_t operation = take_number(&cursor, 4);
        take(&cursor, PART_HEADER_SIZE - 4);
        status = ZOK;
        if (operation == ZOO_GETDATA_OP) {
            reply.data = take_bytes(&cursor);
            take_stat(&cursor, &reply.stat);
        } else if (operation == ZOO_GETCHILDREN_OP) {
            status = take_names(&cursor, body, &reply);
        } else {
            status = (int)take_number(&cursor, 4);
        }
        request_complete(extra->requests[i], status, &reply);
        free(reply.children);
    }
    free_extra(extra);
}

void extra_flush(struct zk_session *session)
{
    struct extras *extras = &session->extras;
    struct extra *batch = extras->batch;
    if (!batch)
        return;
    extras->batch = NULL;
    /* Room for the end was reserved with the last read. */
    put_part_header(buffer_reserve(&extras->frame, PART_HEADER_SIZE), -1, true);
    buffer_commit(&extras->frame, PART_HEADER_SIZE);
    size_t size = buffer_size(&extras->frame);
    put_header(buffer_data(&extras->frame), size, XID_EXTRA, OP_MULTI_READ);
    batch->expectation.multi = batch->types;
    batch->expectation.count = batch->count;
    link_send_own(session->link, (struct span){buffer_data(&extras->frame), size},
                  &batch->expectation);
    buffer_consume(&extras->frame, size);
}

enum zk_result zk_read_batched(struct zk_session *session, enum zk_op_type type, const char *path,
                               struct zk_call *call, zk_done done)
{
    struct extras *extras = &session->extras;
    char full[SERVER_PATH_SIZE];
    if (!session_is_up(session))
        return ZK_DISCONNECTED;
    if (!request_full_path(session, path, full))
        return ZK_REQUEST_TOO_LARGE;
    size_t lead = extras->batch ? 0 : REQUEST_HEADER_SIZE;
    size_t size = PART_HEADER_SIZE + 4 + strlen(full) + 1;
    char *room = buffer_reserve(&extras->frame, lead + size + PART_HEADER_SIZE);
    if (!room || (!extras->batch && !(extras->batch = new_extra(session, answer_reads))))
        return ZK_NO_MEMORY;
    buffer_commit(&extras->frame, lead);
    struct extra *batch = extras->batch;
    batch->requests[batch->count] = request_begin(session, size, call, done);
    if (!batch->requests[batch->count])
        return ZK_NO_MEMORY;
    batch->types[batch->count++] = (uint8_t)type;
    room =
        put_part_header(room + lead, type == ZK_GET ? ZOO_GETDATA_OP : ZOO_GETCHILDREN_OP, false);
    *put_text(room, full) = 0; /* no watch */
    buffer_commit(&extras->frame, size);
    if (batch->count == BATCH_SIZE)
        extra_flush(session);
    return ZK_OK;
}

void extra_abort(struct zk_session *session)
{
    struct extra *extra, *next;
    DL_FOREACH_SAFE (session->extras.pending, extra, next)
        answer_all(&extra->expectation, ZCONNECTIONLOSS, NULL, 0);
    buffer_free(&session->extras.frame);
}
