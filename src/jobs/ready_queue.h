/* Which of a submission's steps may start, in which order, and what follows from each result. */
#pragma once

#include "jobs/submission.h"

struct job_heap {
    size_t *jobs;
    size_t count;
};

struct ready_queue {
    struct submission *submission;
    int journal_fd;
    bool journal_failed;
    size_t *awaited; /* by job: how many of its "after" jobs have yet to pass */
    struct job_heap ready[JOB_STEPS];
};

/* Continues from the end of the journal. */
int ready_queue_open(struct ready_queue *queue, struct submission *submission, int journal_fd);
void ready_queue_close(struct ready_queue *queue);

/* Jobs are ordered by priority, and then by their place in the file. */
bool ready_queue_goes_before(const struct ready_queue *queue, size_t job, size_t other);

/* The first job whose next step is of this kind and may start. */
bool ready_queue_peek(struct ready_queue *queue, enum job_step step, size_t *job);
void ready_queue_pop(struct ready_queue *queue, enum job_step step);

/* Writes the result to the journal, and readies or skips the jobs that wait for this one. */
void ready_queue_record(struct ready_queue *queue, size_t job, const struct job_result *result);
