#include "world.h"

#define uthash_malloc(size) world_allocate(size)
#define uthash_free(memory, size) ((void)0)

#include "tree.h"

#include <stdio.h>

struct path *queue_path, *lease_path;

static struct path *new_path(const struct path *parent, const char *name)
{
    struct path *path = world_allocate(sizeof *path + strlen(name) + 2);
    path->parent = parent;
    memcpy(path->name, name, strlen(name));
    return path;
}

const struct path *path_of(struct path *directory, const char *name)
{
    struct path *path = directory;
    if (name)
        HASH_FIND_STR(directory->children, name, path);
    if (!path) {
        path = new_path(directory, name);
        HASH_ADD_KEYPTR(hh, directory->children, path->name, strlen(name), path);
    }
    return path;
}

struct tree *tree_begin(void)
{
    queue_path = new_path(NULL, "election");
    lease_path = new_path(NULL, "election" LEASE_SUFFIX);
    return NEW(struct tree);
}

static size_t index_of(const struct tree *tree, const struct path *path)
{
    size_t at = 0;
    while (at < tree->count && tree->nodes[at]->path != path)
        at++;
    return at;
}

const struct node *tree_find(const struct tree *tree, const struct path *path)
{
    size_t at = index_of(tree, path);
    return at < tree->count ? tree->nodes[at] : NULL;
}

const struct node *tree_first(const struct tree *tree)
{
    const struct node *first = NULL;
    for (size_t i = 0; i < tree->count; i++) {
        const struct node *node = tree->nodes[i];
        if (node->path->parent == queue_path && node->owner &&
            (!first || node->czxid < first->czxid))
            first = node;
    }
    return first;
}

size_t tree_count_children(const struct tree *tree, const struct path *directory)
{
    size_t count = 0;
    for (size_t i = 0; i < tree->count; i++)
        count += tree->nodes[i]->path->parent == directory;
    return count;
}

static struct Stat stat_of(const struct node *node)
{
    return (struct Stat){
        .czxid = node->czxid, .version = node->version, .ephemeralOwner = node->owner};
}

void tree_read(const struct tree *tree, const struct operation *read, struct zk_reply *reply)
{
    const struct node *node = tree_find(tree, read->path);
    if (!node) {
        reply->result = ZK_NO_NODE;
        return;
    }
    reply->stat = stat_of(node);
    if (read->type == ZK_GET)
        reply->data = node->data;
    if (read->type != ZK_CHILDREN)
        return;
    reply->children = world_allocate(tree->count * sizeof *reply->children);
    for (size_t i = 0; i < tree->count; i++)
        if (tree->nodes[i]->path->parent == read->path)
            reply->children[reply->child_count++] = (char *)tree->nodes[i]->path->name;
}

static void note_change(struct tree *tree, const struct path *path, enum zk_event event)
{
    tree->changes[tree->change_count++] = (struct change){path, event};
}

static enum zk_result create(struct tree *tree, const struct operation *op, struct zk_reply *reply)
{
    const struct path *path = op->path;
    if (path->parent && !tree_find(tree, path->parent))
        return ZK_NO_NODE;
    if (op->sequential) {
        char name[NODE_NAME_SIZE];
        snprintf(name, sizeof name, "%s%010d", path->name, tree->sequence);
        path = path_of(queue_path, name);
    }
    if (tree_find(tree, path))
        return ZK_NODE_EXISTS;
    if (tree->count == MOST_NODES)
        breach(world.weather.climate == CLIMATE_HOSTILE ? BREACH_NONE : BREACH_OTHER,
               "nodes pile up");
    if (path == queue_path)
        tree->sequence = world.weather.exhausted ? INT32_MAX - (int32_t)random_below(12) : 0;
    else if (path->parent == queue_path && tree->sequence < INT32_MAX) /* where it sticks */
        tree->sequence++;
    struct node *node = NEW(struct node);
    *node = (struct node){.path = path, .data = op->data, .czxid = tree->zxid, .owner = op->owner};
    tree->nodes[tree->count++] = node;
    note_change(tree, path, ZK_EVENT_CREATED);
    char *full = world_allocate(strlen(path->name) + 2);
    stpcpy(stpcpy(full, "/"), path->name);
    reply->path = full;
    reply->stat = stat_of(node);
    return ZK_OK;
}

static enum zk_result apply(struct tree *tree, const struct operation *op, struct zk_reply *reply)
{
    if (op->type == ZK_CREATE)
        return create(tree, op, reply);
    size_t at = index_of(tree, op->path);
    if (at == tree->count)
        return ZK_NO_NODE;
    if (op->version != ZK_ANY_VERSION && op->version != tree->nodes[at]->version)
        return ZK_BAD_VERSION;
    if (op->type == ZK_DELETE) {
        if (tree_count_children(tree, op->path) > 0)
            return ZK_NOT_EMPTY;
        tree->nodes[at] = tree->nodes[--tree->count];
        note_change(tree, op->path, ZK_EVENT_DELETED);
    } else if (op->type == ZK_SET) {
        struct node *node = NEW(struct node);
        *node = *tree->nodes[at];
        node->data = op->data;
        node->version++;
        tree->nodes[at] = node;
        note_change(tree, op->path, ZK_EVENT_CHANGED);
        reply->stat = stat_of(node);
    }
    return ZK_OK;
}

static void start_from(struct tree *next, const struct tree *tree)
{
    next->zxid = tree->zxid + 1;
    next->sequence = tree->sequence;
    next->count = tree->count;
    next->change_count = 0;
    memcpy(next->nodes, tree->nodes, sizeof next->nodes);
}

struct tree *tree_write(struct tree *tree, const struct operation *operations, size_t count,
                        struct zk_reply *reply)
{
    struct tree *next = tree->next = NEW(struct tree);
    struct zk_reply *replies = count > 1 ? world_allocate(count * sizeof *replies) : reply;
    start_from(next, tree);
    for (size_t i = 0; i < count; i++) {
        reply->result = apply(next, &operations[i], &replies[i]);
        if (reply->result != ZK_OK) {
            reply->refused = i;
            start_from(next, tree);
            return next;
        }
    }
    if (count > 1) {
        reply->replies = replies;
        for (size_t i = 0; i < count; i++) /* in a multi, a create gives only its path */
            if (operations[i].type == ZK_CREATE)
                replies[i].stat = (struct Stat){0};
    }
    return next;
}
