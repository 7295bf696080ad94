/*
 * The numbers in the policy, apart from the times in struct core_times. docs/admission.md explains
 * the rules that they belong to. Try a change with `gpugate simulate` before a GPU.
 */
#pragma once

#include "util/basics.h"

/* Readings */
#define READING_STALE_MS 250
#define PENDING_FREE_MAX_MS 6000 /* freed memory that the GPU shows for longer counts as in use */
#define PENDING_FREE_MIN_MS 400

/* Admission */
#define FILL_PERCENT 85
#define REMAINING_PEAK_PERCENT 10
#define FLOORS_MAX_PERCENT 75
#define REFUSALS_MAX 3

/* Claims */
#define CLAIM_RAISE_PERCENT 150
#define BLIND_PEAK_PER_FIRST 6 /* with no sibling to go by */
#define FAR_LARGER 8           /* times the siblings' first allocation */

/* The order of tests */
#define HEAVY_MIX_PERCENT 150 /* heavy tests go faster, so that light ones end the run */
#define SATURATED_PERCENT                                                  \
    95 /* a GPU this busy, with so many tests on it, gains nothing by more \
        */
#define SATURATING_TESTS 4

/* Deadlocks */
#define VICTIM_ATTEMPTS_MAX 8 /* after so many, aborting the task is evidently no cure */
#define KILL_UNWINDS 3        /* a void attempt's worker is killed after so many times unwind_ms */

/* Placement and verdicts */
/* A GPU below this size gets no work beside one that is 4 times as large. */
#define INTEGRATED_GPU_BYTES (4 * GIB)
#define FOREIGN_RERUNS_MAX 3         /* a task's own untracked memory can look foreign each time */
#define DRIFT_BYTES (16 * MIB)       /* the driver's figure and the ledger round differently */
#define BLOCK_NOTICED_MS 50          /* a shorter wait is not blamed for a task's own deadline */
#define LIMIT_SLACK_BYTES (16 * MIB) /* clients request small amounts in larger steps */

/* Workers */
#define WAITING_AVERAGE_MS 500
#define RETIRE_ABOVE_WAITING 1.5
#define ADD_BELOW_WAITING 0.5
#define WORKER_CHANGE_MS 1000
#define NEW_CONTEXT_MS 300
#define LONG_HOLDER_MS 2000          /* time enough for a new worker to be of use */
#define UNSIZED_LOAD_BYTES (3 * GIB) /* of a new worker's test, until it first allocates */
#define RECENT_TASKS 32
#define RETIRE_SPARE 0.5
#define RECENT_PEAK_MS 10000
#define LEAK_STEP_BYTES (16 * MIB)
#define LEAK_STEPS 3
#define LEAK_AT_ONCE_BYTES (2 * GIB) /* outside the framework, and so no fixture's tensor */
#define LEAK_PERCENT 4

/* CPU slots */
#define STEP_BYTES (256 * MIB) /* of host memory, set aside for a step... */
#define STEP_GROWS_MS 2000     /* ...until the step has run for this long */
#define QUEUED_STEPS_MIN 8
