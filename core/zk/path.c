#include "zk/path.h"

#include <stdio.h>
#include <string.h>

static const char *fault_of_name(struct span name, bool suffixed)
{
    if (!suffixed && name.size == 0)
        return "it has an empty part (a doubled or final slash)";
    if (!suffixed && name.size <= 2 && memcmp(name.data, "..", name.size) == 0)
        return "ZooKeeper does not allow . or .. as a part";
    while (name.size > 0) {
        uint32_t c;
        size_t length = text_decode(name, &c);
        if (length == 0)
            return "it is not UTF-8";
        if (c == '/')
            return "it holds a slash";
        if (c < 0x20 || (c >= 0x7F && c <= 0x9F))
            return "it holds a control character";
        if ((c >= 0xD800 && c <= 0xF8FF) || c >= 0xFFF0)
            return "it holds a character that ZooKeeper does not allow, such as an emoji";
        name = (struct span){name.data + length, name.size - length};
    }
    return NULL;
}

static const char *fault_of_path(struct span path, bool sequential)
{
    if (path.size == 0 || path.data[0] != '/')
        return "it must start with a slash";
    if (path.size == 1)
        return NULL;
    for (const char *start = path.data + 1, *end = path.data + path.size;;) {
        const char *slash = memchr(start, '/', (size_t)(end - start));
        struct span name = {start, (size_t)((slash ? slash : end) - start)};
        const char *fault = fault_of_name(name, sequential && !slash);
        if (fault || !slash)
            return fault;
        start = slash + 1;
    }
}

static bool judge(const char *what, struct span text, const char *fault, struct error *error)
{
    if (text.size > ZK_PATH_LIMIT)
        return error_set(error, "bad_path", "bad %s: it is longer than %d bytes", what,
                         ZK_PATH_LIMIT);
    text.size = text.size > 200 ? 200 : text.size;
    return !fault ||
           error_set(error, "bad_path", "bad %s \"%.*s\": %s", what, SPAN_ARGS(text), fault);
}

bool zk_path_check(struct span path, bool sequential, struct error *error)
{
    return judge("path", path, fault_of_path(path, sequential), error);
}

bool zk_name_check(struct span name, struct error *error)
{
    return judge("node name", name, name.size ? fault_of_name(name, false) : "it is empty", error);
}

char *zk_path_join(const char *parent, const char *name)
{
    char *path;
    return asprintf(&path, "%s/%s", parent[1] ? parent : "", name) < 0 ? NULL : path;
}

const char *zk_path_name(const char *path)
{
    return strrchr(path, '/') + 1;
}
