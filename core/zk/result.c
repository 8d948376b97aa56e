#include "zk/result.h"

static const struct {
    const char *code, *cause;
} wordings[] = {
    [ZK_NO_NODE] = {"no_node", "the node, or its parent, does not exist"},
    [ZK_NODE_EXISTS] = {"node_exists", "the node exists already"},
    [ZK_BAD_VERSION] = {"bad_version", "the node has another version"},
    [ZK_NOT_EMPTY] = {"not_empty", "the node has children"},
    [ZK_NO_AUTH] = {"no_auth",
                    "its ACL, or its parent's, does not allow that (is the digest right?)"},
    [ZK_INVALID_ACL] = {"invalid_acl", "the server does not accept the ACL"},
    [ZK_EPHEMERAL_PARENT] = {"ephemeral_parent", "an ephemeral node cannot have children"},
    [ZK_REFUSED] = {"refused", "the server refused the request"},
    [ZK_DISCONNECTED] = {"unreachable", "ZooKeeper is not connected"},
    [ZK_REQUEST_TOO_LARGE] = {"too_large", "the request is above ZooKeeper's limit of 1 MB"},
    [ZK_PATH_TOO_LONG] = {"too_large", "a path is above this client's limit of 4096 bytes"},
    [ZK_NO_MEMORY] = {"no_memory", "out of memory"},
    [ZK_UNSUPPORTED] = {"unsupported",
                        "that takes persistent watches: ZooKeeper 3.6 or later, with "
                        "its default watch manager"},
    [ZK_CONNECTION_LOSS] = {"unknown_outcome",
                            "the connection broke before the reply, so it may have been done"},
    [ZK_REPLY_TOO_LARGE] = {"too_large", "the reply is above this client's limit of 64 MB"},
};

bool zk_result_error(enum zk_result result, const char *verb, const char *path, struct error *error)
{
    return error_set(error, wordings[result].code, "cannot %s %.300s: %s", verb, path,
                     wordings[result].cause);
}
