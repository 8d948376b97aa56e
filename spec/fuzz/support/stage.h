/* Lets a target play the server to a whole client, on one thread and with no network. It replaces
 * the clock, randomness, name look-up, the control thread and connect(2): whatever address the
 * client dials, it gets one end of a socket pair, and the target the other. */
#pragma once

#include "base/buffer.h"
#include "base/mailbox.h"
#include "base/text.h"

enum {
    MOST_PEERS = 8
};

/* The server's end of a connection. */
struct peer {
    int fd; /* -1 if there is none */
    struct buffer received;
    bool greeted; /* the target's own; false at first */
};

extern struct peer peers[MOST_PEERS];

/* Resets the clock, and returns a note for the client to post. */
struct note *stage_begin(void);

/* Lets that much time pass, runs the client until it waits, and takes in what it has sent. */
void stage_run(uint64_t duration);

void peer_send(struct peer *peer, struct span bytes);
void peer_hang_up(struct peer *peer);

/* The client must have closed everything. */
void stage_end(void);
