/* Runs something at most once a key, across all leaders. The node PATH/<key> is made under the
 * term's guard before the run, and rewritten after it. Its data is a stored format:
 *
 *   started <token> <uuid of the run> <id>
 *   done <token> <uuid of the run> <id>
 *   failed <token> <uuid of the run> <id>
 *
 * Everything here needs the control lock. */
#pragma once

#include "base/mailbox.h"
#include "zk/session.h"

enum once_status {
    ONCE_BUSY,
    ONCE_GRANTED,
    ONCE_RECORDED, /* or it will be, when there is a connection */
    ONCE_DONE_BEFORE,
    ONCE_FAILED
};

struct once_options {
    const char *guards[2]; /* the term's node and record */
    const char *path, *key;
    int64_t token;
    const char *id;
    uint64_t patience;    /* for a connection */
    struct note *changed; /* posted when it is no longer busy */
};

/* The options are copied. Returns NULL without memory. */
struct once *once_open(struct zk_session *session, const struct once_options *options);

/* Fills in the error if it has failed. Whoever is told ONCE_GRANTED must begin the run. */
enum once_status once_poll(struct once *once, struct error *error);

/* The run has ended. */
void once_record(struct once *once, bool succeeded);

/* It frees itself once it has finished recording, or has taken back a claim that was never used. */
void once_release(struct once *once);
