#include "zk/acl.h"

#include <stdlib.h>
#include <string.h>

bool zk_acl_add(struct ACL_vector *acl, const char *scheme, const char *id, int permissions)
{
    struct ACL *entries = reallocarray(acl->data, (size_t)acl->count + 1, sizeof *entries);
    if (!entries)
        return false;
    acl->data = entries;
    struct ACL *entry = &entries[acl->count++];
    *entry = (struct ACL){permissions, {strdup(scheme), strdup(id)}};
    return entry->id.scheme && entry->id.id;
}

bool zk_acl_copy(struct ACL_vector *to, const struct ACL_vector *from)
{
    for (int i = 0; i < from->count; i++)
        if (!zk_acl_add(to, from->data[i].id.scheme, from->data[i].id.id, from->data[i].perms))
            return false;
    return true;
}

void zk_acl_free(struct ACL_vector *acl)
{
    deallocate_ACL_vector(acl);
    acl->count = 0;
}
