/* What must hold at every step. Each function ends the history if it finds a breach. */
#pragma once

#include "process.h"

struct verdicts {
    int64_t last_token;
    uint64_t term_began;
    uint64_t excuses, requests;
    bool settled; /* the faults are over and their effects too: no term may be lost */
};

extern struct verdicts verdicts;

void judge_begin(void);

/* Something happened that contenders may answer with a few requests. */
void judge_excuse(void);

void judge_request(const struct process *process, const struct request *request);
void judge_trouble(const struct process *process, enum contender_trouble trouble);
void judge_step(struct process *process);

/* Before its first step. */
void judge_guardian(struct process *guardian);

/* A Curator contender has become first. */
void judge_curator_term(void);
