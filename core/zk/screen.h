/* Checks each frame from a server before the C client may see it. The client trusts its input: a
 * short, unrequested or oversized reply makes it abort, or read memory that it never wrote.
 * Does no I/O. */
#pragma once

#include "zk/request.h"

enum {
    FRAME_PREFIX_SIZE = 4,        /* the length of the rest */
    FRAME_HEADER_SIZE = 20,       /* with the prefix: xid, zxid, error */
    FRAME_ERROR_TOO_LARGE = -9999 /* ours: no server sends it */
};

/* The reply that one request should get. */
struct expectation {
    enum zk_op_type type;
    const uint8_t *multi; /* if not NULL, the type of each of `count` operations */
    size_t count;
    struct expectation *prev, *next;
};

/* One a connection. */
struct screen {
    bool resuming; /* the handshake named a session, which may have expired */
    bool greeted;
    struct expectation *expected; /* oldest first */
    int64_t last_zxid;
    size_t replies; /* to requests, so far */
};

enum verdict {
    FRAME_INCOMPLETE,
    FRAME_SOUND,
    FRAME_NEEDLESS,  /* leave it out */
    FRAME_TOO_LARGE, /* its header now stands alone as an error reply; leave the rest out */
    FRAME_AUTH_FAILED,
    FRAME_MALFORMED
};

/* Judges the frame at the start of `bytes`, and gives its whole size once that is known. */
enum verdict screen_frame(struct screen *screen, char *bytes, size_t available, size_t *size);

/* Puts the last zxid that the session saw into the client's handshake, so that a server which is
 * behind it refuses the connection. A fresh client handle would send zero. */
void screen_amend_handshake(char *bytes, size_t size, int64_t last_zxid);
