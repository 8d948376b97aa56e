/* The floor of the benchmarks: the least that the raw C client can do for each command of
 * subject.lua, on one thread, with no lease, no listing and no recovery.
 *
 *   floor                  answers commands
 *   floor SERVERS PATH     joins PATH, lists it, says "leads", and idles
 */
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <zookeeper/zookeeper.h>

enum {
    MOST_SESSIONS = 10,
    MOST_QUEUED = 1 << 14,
    MOST_WORDS = 6,
    PATH_SIZE = 256
};

static zhandle_t *sessions[MOST_SESSIONS];
static int session_count, in_flight, expected_size;
static char queue[MOST_QUEUED][PATH_SIZE];
static unsigned first, last; /* the queue is from first up to last, modulo its size */
static double notified;
static char payload[1 << 20];

static void require(bool holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "floor: expected %s\n", what);
        _exit(1);
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Waits for something to happen on a session, or for `other` to be readable, which it reports. */
static bool turn(int other)
{
    struct pollfd fds[MOST_SESSIONS + 1];
    for (int i = 0; i < session_count; i++) {
        int wanted = 0;
        struct timeval unused;
        require(zookeeper_interest(sessions[i], &fds[i].fd, &wanted, &unused) == ZOK, "a link");
        fds[i].events = (short)(POLLIN | (wanted & ZOOKEEPER_WRITE ? POLLOUT : 0));
    }
    fds[session_count] = (struct pollfd){.fd = other, .events = POLLIN};
    poll(fds, (nfds_t)session_count + 1, 2000);
    for (int i = 0; i < session_count; i++) {
        int events = (fds[i].revents & POLLOUT ? ZOOKEEPER_WRITE : 0) |
                     (fds[i].revents & ~POLLOUT ? ZOOKEEPER_READ : 0);
        while (events && zookeeper_process(sessions[i], events) == ZOK && in_flight > 1)
            events &= ZOOKEEPER_READ;
    }
    return fds[session_count].revents != 0;
}

static void sent(int result)
{
    require(result == ZOK, "a request to be sent");
    in_flight++;
}

static void drain(int most)
{
    while (in_flight > most)
        turn(-1);
}

static void on_done(int result, const void *context)
{
    (void)context;
    require(result == ZOK, zerror(result));
    in_flight--;
}

static void on_stat(int result, const struct Stat *stat, const void *context)
{
    (void)stat;
    on_done(result, context);
}

static void on_data(int result, const char *data, int size, const struct Stat *stat,
                    const void *context)
{
    (void)data;
    on_stat(result, stat, context);
    require(size == expected_size, "data of the right size");
}

static void on_children(int result, const struct String_vector *names, const void *context)
{
    on_done(result, context);
    require(names->count == expected_size, "the right count of children");
}

static void on_created(int result, const char *path, const void *copy)
{
    on_done(result, NULL);
    if (copy)
        snprintf((char *)copy, PATH_SIZE, "%s", path);
}

static void on_event(zhandle_t *session, int type, int state, const char *path, void *context)
{
    (void)session, (void)state, (void)path, (void)context;
    if (type == ZOO_DELETED_EVENT)
        notified = now();
}

static void connect_to(const char *servers, int count)
{
    require(count <= MOST_SESSIONS, "fewer sessions");
    while (session_count > 0)
        zookeeper_close(sessions[--session_count]);
    first = last = 0;
    while (session_count < count) {
        zhandle_t *session = zookeeper_init(servers, on_event, 10000, NULL, NULL, 0);
        require(session, "a session");
        zoo_set_servers_resolution_delay(session, -1);
        sessions[session_count++] = session;
        while (zoo_state(session) != ZOO_CONNECTED_STATE)
            turn(-1);
    }
}

static zhandle_t *session_of(unsigned place)
{
    return sessions[place % (unsigned)session_count];
}

static char *node_of(unsigned place)
{
    return queue[place % MOST_QUEUED];
}

static void create_in(zhandle_t *session, const char *parent, int mode, int size, char *made)
{
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "%s/n", parent);
    sent(zoo_acreate(session, path, payload, size, &ZOO_OPEN_ACL_UNSAFE, mode, on_created, made));
}

static void join(const char *path)
{
    require(last - first < MOST_QUEUED, "a shorter queue");
    create_in(session_of(last), path, ZOO_EPHEMERAL_SEQUENTIAL, 0, node_of(last));
    drain(0);
    if (last != first)
        sent(zoo_aexists(session_of(last), node_of(last - 1), 1, on_stat, NULL));
    last++;
    drain(0);
}

/* Deletes the first node, and answers with the time from `start` until the next has heard. */
static void depose(const char *path, double start)
{
    notified = 0;
    sent(zoo_adelete(session_of(first), node_of(first), -1, on_done, NULL));
    first++;
    while (notified == 0)
        turn(-1);
    printf("\t%.9f", notified - start);
    join(path);
}

static void hand_over(const char *path, int rounds, double pause)
{
    while (rounds-- > 0) {
        usleep((useconds_t)(pause * 1e6));
        depose(path, now());
    }
}

/* What any guardian must do: see its child die, and delete its node. */
static void bury(const char *path)
{
    pid_t child = fork();
    require(child >= 0, "a child");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sleep(60);
        _exit(0);
    }
    usleep(50000);
    double start = now();
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    depose(path, start);
}

static void send_call(const char *call, const char *path, int size)
{
    zhandle_t *session = sessions[0];
    if (strcmp(call, "get") == 0) {
        sent(zoo_aget(session, path, 0, on_data, NULL));
    } else if (strcmp(call, "exists") == 0) {
        sent(zoo_aexists(session, path, 0, on_stat, NULL));
    } else if (strcmp(call, "children") == 0) {
        sent(zoo_aget_children(session, path, 0, on_children, NULL));
    } else if (strcmp(call, "set") == 0) {
        sent(zoo_aset(session, path, payload, size, -1, on_stat, NULL));
    } else if (strcmp(call, "create") == 0) {
        char made[PATH_SIZE];
        create_in(session, path, ZOO_EPHEMERAL, size, made);
        drain(0);
        sent(zoo_adelete(session, made, -1, on_done, NULL));
    } else {
        static zoo_op_result_t results[2];
        zoo_op_t ops[2];
        require(strcmp(call, "multi") == 0, "a known call");
        zoo_check_op_init(&ops[0], path, -1);
        zoo_set_op_init(&ops[1], path, payload, size, -1, NULL);
        sent(zoo_amulti(session, 2, ops, results, on_done, NULL));
    }
}

static void flood(const char *call, const char *path, int count, int size, int width)
{
    require(size <= (int)sizeof payload, "less data");
    expected_size = size;
    double start = now();
    while (count-- > 0) {
        drain(width - 1);
        send_call(call, path, size);
    }
    drain(0);
    printf("\t%.9f", now() - start);
}

static int number(const char *word)
{
    return (int)strtol(word, NULL, 10);
}

static void run(char *const words[])
{
    const char *command = words[0];
    if (strcmp(command, "connect") == 0)
        connect_to(words[1], number(words[2]));
    else if (strcmp(command, "queue") == 0)
        for (int count = number(words[2]); count > 0; count--)
            join(words[1]);
    else if (strcmp(command, "handover") == 0)
        hand_over(words[1], number(words[2]), strtod(words[3], NULL));
    else if (strcmp(command, "bury") == 0)
        bury(words[1]);
    else if (strcmp(command, "terms") == 0) /* one commit each */
        flood("multi", words[1], number(words[2]), 0, 1);
    else if (strcmp(command, "locks") == 0)
        flood("create", words[1], number(words[2]), 0, 1);
    else if (strcmp(command, "repeat") == 0)
        flood(words[1], words[2], number(words[3]), number(words[4]), 1);
    else if (strcmp(command, "flood") == 0)
        flood(words[1], words[2], number(words[3]), number(words[4]), number(words[5]));
    else
        require(false, "a known command");
}

static void lead(const char *servers, const char *path)
{
    connect_to(servers, 1);
    expected_size = 1;
    create_in(sessions[0], path, ZOO_EPHEMERAL_SEQUENTIAL, 0, NULL);
    send_call("children", path, 1);
    drain(0);
    printf("leads\t%.6f\n", now());
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    setvbuf(stdin, NULL, _IONBF, 0); /* so that polling it tells the truth */
    zoo_set_debug_level(0);
    if (argc == 3)
        lead(argv[1], argv[2]);
    for (;;) {
        while (!turn(STDIN_FILENO))
            continue;
        char line[1024], *rest = line, *words[MOST_WORDS];
        if (!fgets(line, sizeof line, stdin))
            return 0;
        for (int i = 0; i < MOST_WORDS; i++)
            words[i] = rest ? strsep(&rest, "\t\n") : "";
        printf("%s", words[0]);
        run(words);
        printf("\n");
    }
}
