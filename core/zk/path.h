/* ZooKeeper's rules for paths. The C client's own checks are weaker, and it mangles chroots. */
#pragma once

#include "base/error.h"
#include "base/text.h"

enum {
    ZK_PATH_LIMIT = 4096 /* bytes in a path or a chroot */
};

/* Fails with "bad_path". The path of a sequential node may end in a slash. */
bool zk_path_check(struct span path, bool sequential, struct error *error);

/* As zk_path_check, for the name of one node. */
bool zk_name_check(struct span name, struct error *error);

/* Returns parent/name, which the caller frees, or NULL without memory. */
char *zk_path_join(const char *parent, const char *name);

/* What follows the last slash. */
const char *zk_path_name(const char *path);
