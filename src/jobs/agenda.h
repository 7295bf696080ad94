/* Which of a submission's steps may start, in which order, and what follows from each result. */
#ifndef JOBS_AGENDA_H
#define JOBS_AGENDA_H

#include "jobs/submission.h"

struct agenda_heap {
    size_t *jobs;
    size_t count;
};

struct agenda {
    struct submission *submission;
    int journal_fd;
    bool journal_failed;
    size_t *awaited; /* by job: how many of those that it comes after have yet to pass */
    struct agenda_heap ready[JOB_STEPS];
};

/* Takes up where the journal ends. */
int agenda_open(struct agenda *agenda, struct submission *submission, int journal_fd);
void agenda_close(struct agenda *agenda);

/* By priority, and then in the order of the file. */
bool agenda_goes_before(const struct agenda *agenda, size_t job, size_t other);

/* The first job whose next step is of this kind and may start. */
bool agenda_peek(struct agenda *agenda, enum job_step step, size_t *job);
void agenda_pop(struct agenda *agenda, enum job_step step);

/* Writes the result down, and readies or skips whatever was waiting for it. */
void agenda_record(struct agenda *agenda, size_t job, const struct job_result *result);

#endif
