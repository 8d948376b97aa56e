/* The bare C client's part in watch.lua: for each line "load PATH", reads the tree with every
 * request pipelined and a watch on every node, and keeps the data. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <zookeeper/zookeeper.h>

struct copy {
    struct copy *next;
    char data[];
};

static zhandle_t *client;
static struct copy *copies;
static long pending, nodes, bytes;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void check(int status)
{
    if (status != ZOK) {
        fprintf(stderr, "%s\n", zerror(status));
        exit(1);
    }
}

static void on_event(zhandle_t *handle, int type, int state, const char *path, void *context)
{
    (void)handle, (void)type, (void)state, (void)path, (void)context;
}

static void turn(void)
{
    int fd, interest;
    struct timeval wait;
    check(zookeeper_interest(client, &fd, &interest, &wait));
    struct pollfd events = {fd, POLLIN | (interest & ZOOKEEPER_WRITE ? POLLOUT : 0), 0};
    poll(&events, 1, 100);
    int ready = (events.revents & POLLIN ? ZOOKEEPER_READ : 0) |
                (events.revents & POLLOUT ? ZOOKEEPER_WRITE : 0);
    while (zookeeper_process(client, ready) == ZOK && (ready & ZOOKEEPER_READ))
        ;
}

static void fetch(char *path);

static void on_children(int status, const struct String_vector *names, const void *parent)
{
    check(status);
    for (int i = 0; i < names->count; i++) {
        char *path;
        check(asprintf(&path, "%s/%s", (const char *)parent, names->data[i]) < 0);
        fetch(path);
    }
    free((void *)parent);
    pending--;
}

static void on_data(int status, const char *data, int size, const struct Stat *stat,
                    const void *path)
{
    check(status);
    struct copy *copy = malloc(sizeof *copy + (size_t)size);
    copy->next = copies;
    copies = copy;
    if (size > 0)
        memcpy(copy->data, data, (size_t)size);
    nodes++;
    bytes += size;
    if (stat->numChildren > 0) {
        check(zoo_aget_children(client, path, 1, on_children, path));
        return;
    }
    free((void *)path);
    pending--;
}

static void fetch(char *path)
{
    pending++;
    check(zoo_aget(client, path, 1, on_data, path));
}

static void load(const char *servers, const char *path)
{
    client = zookeeper_init(servers, on_event, 30000, NULL, NULL, 0);
    zoo_set_servers_resolution_delay(client, -1);
    while (zoo_state(client) != ZOO_CONNECTED_STATE)
        turn();
    nodes = bytes = 0;
    double start = now();
    fetch(strdup(path));
    while (pending > 0)
        turn();
    double seconds = now() - start;
    zookeeper_close(client);
    for (struct copy *next; copies; copies = next) {
        next = copies->next;
        free(copies);
    }
    printf("load\t{\"seconds\":%f,\"nodes\":%ld,\"bytes\":%ld}\n", seconds, nodes, bytes);
    fflush(stdout);
}

int main(int count, char **arguments)
{
    zoo_set_debug_level((ZooLogLevel)0);
    for (char path[256]; count > 1 && scanf(" load %255s", path) == 1;)
        load(arguments[1], path);
    return 0;
}
