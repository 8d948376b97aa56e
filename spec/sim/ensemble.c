#include "ensemble.h"

struct ensemble ensemble;

static void close_connection(void *subject)
{
    struct connection *connection = subject;
    if (connection->closed)
        return;
    connection->closed = true;
    if (connection->prev)
        DL_DELETE(connection->server->connections, connection);
    send_along(&connection->down, connection->on_closed, connection);
}

static bool unwatch(struct connection *connection, const struct path *path, bool children)
{
    for (size_t i = 0; i < connection->watch_count; i++) {
        if (connection->watches[i].path == path && connection->watches[i].children == children) {
            connection->watches[i] = connection->watches[--connection->watch_count];
            return true;
        }
    }
    return false;
}

static void notify(struct connection *connection, const struct path *path, enum zk_event event)
{
    bool watched = event != ZK_EVENT_CHILDREN && unwatch(connection, path, false);
    if (event == ZK_EVENT_CHILDREN || event == ZK_EVENT_DELETED)
        watched |= unwatch(connection, path, true);
    if (!watched && !connection->hears_all)
        return;
    struct notification *notification = NEW(struct notification);
    *notification = (struct notification){connection, {path, event}};
    send_along(&connection->down, connection->on_notification, notification);
}

static bool refuses(struct request *request)
{
    if (!world.weather.refusing || !is_stormy() || !chance(2))
        return false;
    tally[N_REFUSAL]++;
    request->reply.result = ZK_NO_AUTH;
    return true;
}

static void serve_read(struct connection *connection, struct request *request)
{
    const struct operation *read = &request->operations[0];
    if (refuses(request))
        return;
    tally[N_STALE_READ] += connection->server->tree != ensemble.tree;
    tree_read(connection->server->tree, read, &request->reply);
    if (request->reply.result != ZK_OK && read->type != ZK_EXISTS)
        return;
    struct watch watch = {read->path, read->type == ZK_CHILDREN};
    unwatch(connection, watch.path, watch.children);
    if (connection->watch_count == MOST_WATCHES)
        breach(BREACH_OTHER, "watches pile up");
    connection->watches[connection->watch_count++] = watch;
}

static void serve(struct connection *connection)
{
    for (struct request *request; !connection->closed && (request = connection->pending);) {
        if (request->type == REQUEST_READ) {
            serve_read(connection, request);
        } else if (request->type == REQUEST_UNWATCH) {
            unwatch(connection, request->operations[0].path, false);
            unwatch(connection, request->operations[0].path, true);
        } else if (request->zxid == 0 || request->zxid > connection->server->tree->zxid) {
            if (!request->overtakes)
                return;
            tally[request->type == REQUEST_HELLO ? N_UNSYNCED : N_OVERTAKEN]++;
        }
        DL_DELETE(connection->pending, request);
        if (request->type == REQUEST_WRITE && request->reply.result == ZK_CONNECTION_LOSS)
            close_connection(connection);
        else if (request->type != REQUEST_UNWATCH)
            send_along(&connection->down, connection->on_reply, request);
    }
}

static void apply_next(void *subject)
{
    struct server *server = subject;
    const struct tree *tree = server->tree = server->tree->next;
    struct connection *connection;
    for (const struct change *c = tree->changes; c < tree->changes + tree->change_count; c++) {
        DL_FOREACH (server->connections, connection)
            notify(connection, c->path, c->event);
        if (c->path->parent && c->event != ZK_EVENT_CHANGED)
            DL_FOREACH (server->connections, connection)
                notify(connection, c->path->parent, ZK_EVENT_CHILDREN);
    }
    if (tree->origin && tree->origin->server == server)
        serve(tree->origin);
}

static void commit(const struct operation *operations, size_t count, struct zk_reply *reply)
{
    static const char *const events[] = {"created", "deleted", "changed"};
    const struct tree *tree = ensemble.tree = tree_write(ensemble.tree, operations, count, reply);
    for (const struct change *c = tree->changes; c < tree->changes + tree->change_count; c++)
        TRACE("zxid %lld: %s %s", (long long)tree->zxid, events[c->event], c->path->name);
    for (struct server *s = ensemble.servers; s < ensemble.servers + SERVER_COUNT; s++)
        send_along(&s->from_quorum, apply_next, s);
    if (tree->change_count > 0)
        ensemble.committed();
}

const struct path *ensemble_write(struct operation operation)
{
    struct zk_reply reply = {0};
    operation.version = ZK_ANY_VERSION;
    commit(&operation, 1, &reply);
    return reply.path ? ensemble.tree->changes[0].path : NULL;
}

void ensemble_delete(const struct path *path)
{
    if (tree_find(ensemble.tree, path))
        ensemble_write((struct operation){.type = ZK_DELETE, .path = path});
}

void ensemble_end_session(struct session *session)
{
    if (session->ended)
        return;
    TRACE("session %lld ends", (long long)session->id);
    session->ended = true;
    DL_DELETE(ensemble.sessions, session);
    const struct tree *tree = ensemble.tree;
    for (size_t i = 0; i < tree->count; i++)
        if (tree->nodes[i]->owner == session->id)
            ensemble_delete(tree->nodes[i]->path);
    send_along(&session->connection->server->from_quorum, close_connection, session->connection);
}

static enum zk_result greet(struct connection *connection)
{
    if (connection->doomed)
        ensemble_end_session(connection->doomed);
    if (!connection->session) {
        connection->session = NEW(struct session);
        connection->session->id = ++ensemble.last_session_id;
        DL_APPEND(ensemble.sessions, connection->session);
    }
    struct session *session = connection->session;
    if (session->ended)
        return ZK_CONNECTION_LOSS;
    if (!session->connection || session->connection->opened_at <= connection->opened_at) {
        session->connection = connection;
        session->timeout = connection->timeout;
        session->heard_at = world.now;
    }
    return ZK_OK;
}

static void overtake(void *subject)
{
    struct request *request = subject;
    request->overtakes = true;
    serve(request->connection);
}

/* A forwarded write does not keep its session alive. */
static void decide(void *subject)
{
    struct request *request = subject;
    struct connection *connection = request->connection;
    const struct weather *weather = &world.weather;
    size_t count = 0;
    if (request->type == REQUEST_HELLO)
        request->reply.result = greet(connection);
    else if (connection->session->ended ||
             (connection->session->connection != connection && !weather->late_writes))
        request->reply.result = ZK_CONNECTION_LOSS;
    else if (!refuses(request))
        count = request->count;
    if (count > 0 && request->parents)
        ensemble_write((struct operation){.type = ZK_CREATE, .path = queue_path});
    commit(request->operations, count, &request->reply);
    ensemble.tree->origin = connection;
    request->zxid = ensemble.tree->zxid;
    if (request->type == REQUEST_HELLO ? weather->unsynced : weather->overtaking)
        after(request->type == REQUEST_HELLO ? 0 : SECOND / 4, NULL, overtake, request);
    if (count > 0 && request->reply.result == ZK_OK) {
        tally[N_LATE_COMMIT] += connection->abandoned;
        tally[N_LATER_COMMIT] += connection->session->connection != connection;
        connection->on_commit(request);
    }
}

static void receive(void *subject)
{
    struct request *request = subject;
    struct connection *connection = request->connection;
    if (connection->closed)
        return;
    if (request->type == REQUEST_HELLO)
        DL_APPEND(connection->server->connections, connection);
    if (request->type == REQUEST_HELLO || request->type == REQUEST_WRITE)
        send_along(&connection->server->to_quorum, decide, request);
    DL_APPEND(connection->pending, request);
    serve(connection);
}

void ensemble_send(struct request *request)
{
    send_along(&request->connection->up, receive, request);
}

void ensemble_hang_up(struct connection *connection)
{
    connection->abandoned = true;
    if (chance(50))
        close_connection(connection);
    else
        send_along(&connection->up, close_connection, connection);
}

bool ensemble_ping(struct connection *connection)
{
    if (connection->closed || lane_is_held(&connection->up))
        return false;
    if (!lane_is_held(&connection->server->to_quorum))
        connection->session->heard_at = world.now;
    return !lane_is_held(&connection->down);
}

static void tick(void *nothing)
{
    struct session *session, *next;
    DL_FOREACH_SAFE (ensemble.sessions, session, next) {
        if (world.now > session->heard_at + session->timeout) {
            tally[N_TIMED_OUT]++;
            ensemble_end_session(session);
        }
    }
    /* The queue is a container. */
    if (tree_find(ensemble.tree, queue_path) && ensemble.tree->sequence > 0 &&
        tree_count_children(ensemble.tree, queue_path) == 0) {
        tally[N_REAPED]++;
        ensemble_delete(queue_path);
    }
    after(ENSEMBLE_TICK, NULL, tick, nothing);
}

void ensemble_begin(void (*committed)(void))
{
    ensemble = (struct ensemble){.tree = tree_begin(), .committed = committed};
    for (int i = 0; i < SERVER_COUNT; i++)
        ensemble.servers[i].tree = ensemble.tree;
    after(random_below(ENSEMBLE_TICK), NULL, tick, NULL);
}
