/*
 * The protocol between clients and the daemon. Every number here is released: add, never change.
 *
 * A frame is a little-endian header (u32 length of the fields, u16 type, u32 request id) and then
 * fields, each a u16 tag, a u32 length and the value. A value is a signed 64-bit number, text with
 * its terminating NUL, or a record of further fields. A tag may repeat. Unknown tags are skipped,
 * and an absent number is 0.
 *
 * The client speaks first, with HELLO. The daemon sends nothing but one REPLY to each frame whose
 * id is not 0, in any order. A REPLY with ERROR carries the cause in TEXT.
 */
#pragma once

#define WIRE_VERSION 1
#define WIRE_OLDEST_VERSION 1

#define WIRE_FRAME_MAX (16 << 20)
#define WIRE_NAME_MAX 1024 /* a longer task name keeps its start and a hash of the rest */
#define WIRE_AMOUNTS_MAX 64
#define WIRE_RECIPE_MAX 8192 /* a kernel with a longer one is not compiled ahead */

/* Each line gives the request's fields, then the reply's after the arrow. */
enum wire_type {
    WIRE_REPLY = 1,
    /* VERSION, OLDEST_VERSION, the fields of JOIN, and what an earlier daemon granted: SLOT,
     * NESTED, TASK, AMOUNT..., CHOICE and GPU (where it was placed) -> VERSION, the reply to JOIN,
     * GPU_INFO..., RENDER_MINOR..., TEXT (why a GPU is left out) */
    WIRE_HELLO = 2,
    /* RUN, OUTER_RUN, OWN_LANE, LANE..., FLAGS (wire_lane_flag), NAME, PROJECT, and the task
     * options: MAX_WAIT_MS, LIMIT, WORKSPACE_BYTES -> LANE, NESTED */
    WIRE_JOIN = 3,
    /* NAME, FLAGS (GPUGATE_TASK_* and wire_task_flag), SHARED_BYTES, RETRY (the name of a task that
     * failed, if this is the retry of a part of it), the task options -> ATTEMPT, COUNT (of the
     * earlier attempts that ran), LAST (the attempt is to end all shared fixtures), RETRY,
     * NEEDS_START; for a rerun alone, FLAGS (for reserving everything) and GPU... (where the last
     * attempt ran) */
    WIRE_TASK_BEGIN = 4,
    /* OUTCOME, TEXT (of the failure), FINAL, CANCELLED, RETRY (the runner counts it as a failure),
     * FLAGS (WIRE_TASK_LEAVES_SERVER, of the processes so far), RECENT_BYTES (1 to have it) -> the
     * verdict if the attempt ended at once: VERDICT, AGAIN, MOVE, DENIED, WAITED_MS, BYTES (the
     * peak), TEXT (advice), RETRY; and RECENT_BYTES */
    WIRE_TASK_CHECK = 5,
    /* The fields of TASK_CHECK, FLAGS (WIRE_TASK_PARTS_JUDGED), FRAMEWORK_BYTES, COMPILE_MS,
     * SHARED_BYTES -> the verdict */
    WIRE_TASK_END = 6,
    /* KIND, FLAGS (wire_request_flag), REFUSALS, and AMOUNT... or a CHOICE -> ANSWER, TEXT; if
     * granted, BYTES (the reservation of the task, inside which nobody need ask), and for a CHOICE,
     * AMOUNT... with BYTES and RESERVED_BYTES (by this client), and GPU... (in quarantine) */
    WIRE_ACQUIRE = 7,
    /* AMOUNT with HELD_BYTES, BYTES (the change in the grant) and CONTEXT (-1 if closed) */
    WIRE_USAGE = 8,
    /* AMOUNT with DRIVER_BYTES -> BYTES (what the task could get alone, less what it holds),
     * TOTAL_BYTES (if that is of a larger GPU) */
    WIRE_FREE_MEMORY = 9,
    /* -> JSON */
    WIRE_STATUS = 10,
    /* JSON (1 to have it) -> TEXT, JSON, WAITED_MS (while anything in the run waited), COUNT (of
     * requests from the gate), TESTS, UNFOLLOWED, JUDGED */
    WIRE_RUN_SUMMARY = 11,
    /* Ends every wait in the client's run. */
    WIRE_INTERRUPT = 12,
    /* GROUP..., LAST -> . From a lane that is no worker's, it only has kernels compiled ahead. */
    WIRE_PLAN = 13,
    /* -> ANSWER, INDEX */
    WIRE_NEXT = 14,
    /* PROJECT, PATTERN, RUN (1 for this run alone), CURSOR -> JSON... (a record each), CURSOR (0 at
     * the end) */
    WIRE_HISTORY_LIST = 15,
    /* PROJECT, PATTERN -> COUNT */
    WIRE_HISTORY_FORGET = 16,
    /* PROJECT (for records that name none), JSON... -> COUNT */
    WIRE_HISTORY_IMPORT = 17,
    /* FLAGS (wire_slot_flag), PRIORITY, INDEX (its rank in the submission), COUNT (of the CPUs that
     * the submitter may use) -> ANSWER. Whatever slot the client had is given up first. */
    WIRE_SLOT = 18,
    /* FAILURE_KIND (that the gate has seen) or RETRIED -> . With neither, it is a ping. */
    WIRE_NOTE = 19,
    /* Judges the task of a dead process of the client's run. NAME (of the task, or "" for the
     * latest; absent for a compile), TEXT, FINAL, GPU (the first that the process saw) -> the
     * verdict, or NEEDS_START, which tells the client to ask again with GPU */
    WIRE_JUDGE_LOST_TASK = 20,
    /* AMOUNT... with HELD_BYTES (what DRM charges to the client's process tree) -> LANE... (the
     * processes of the run to kill, with their descendants), INTERRUPT... (those whose attempt is
     * void, and has not ended by itself) */
    WIRE_WATCH = 21,
    /* -> TEXT, once something in the client's run has waited for some seconds */
    WIRE_AWAIT_NOTICE = 22,
    /* INDEX (the run's number; 0 for the latest) or RUN (1 for the client's), CURSOR -> INDEX, TEXT
     * (a part of its record), CURSOR (0 at the end) */
    WIRE_RUN_RECORD = 23,
    /* -> JSON... (the first line of each record, with "id") */
    WIRE_RUN_LIST = 24,
    /* KIND (wire_kernel_event), RECIPE..., NAME... (of kernels that have no recipe), AUDIENCE (of
     * the compile workers that have those) -> . With no kernel, it only tells how time is spent. */
    WIRE_KERNELS = 25,
    /* From a compile worker, which is an observer: AUDIENCE, COUNT (of the CPUs that it may use),
     * LAST (it did compile its last kernel) -> ANSWER, NAME (a recipe, if it has no AUDIENCE) */
    WIRE_NEXT_KERNEL = 26,
};

enum wire_tag {
    WIRE_TAG_ERROR = 1,
    WIRE_TAG_TEXT = 2,
    WIRE_TAG_JSON = 3,
    WIRE_TAG_VERSION = 4,
    WIRE_TAG_OLDEST_VERSION = 5,
    WIRE_TAG_RUN = 6,
    WIRE_TAG_OUTER_RUN = 7,
    WIRE_TAG_OWN_LANE = 8, /* the lane to open if none of the LANE fields can be joined */
    WIRE_TAG_LANE = 9,
    WIRE_TAG_NESTED = 10,
    WIRE_TAG_FLAGS = 11,
    WIRE_TAG_NAME = 12,
    WIRE_TAG_PROJECT = 13,
    WIRE_TAG_MAX_WAIT_MS = 14,
    WIRE_TAG_TASK = 15,   /* a record: NAME, FLAGS, ATTEMPT, AGAIN, REFUSALS */
    WIRE_TAG_AMOUNT = 16, /* a record: GPU, HEAP, and the numbers that the message needs */
    WIRE_TAG_GPU = 17,    /* a PCI address, such as 0000:03:00.0 */
    WIRE_TAG_HEAP = 18,
    WIRE_TAG_BYTES = 19,
    WIRE_TAG_PARTS_PER_MILLION = 20, /* of the heap, added to BYTES */
    WIRE_TAG_HELD_BYTES = 21,
    WIRE_TAG_FLOOR_BYTES = 22,
    WIRE_TAG_RESERVED_BYTES = 23,
    WIRE_TAG_CONTEXT = 24,
    WIRE_TAG_KIND = 25,
    WIRE_TAG_REFUSALS = 26, /* how often the driver has refused this allocation after a grant */
    WIRE_TAG_ANSWER = 27,
    WIRE_TAG_OUTCOME = 28,
    WIRE_TAG_FAILURE_KIND = 29,
    WIRE_TAG_VERDICT = 30,
    WIRE_TAG_MOVE = 31, /* the worker gives its group back; any rerun is in another worker */
    WIRE_TAG_ATTEMPT = 32,
    WIRE_TAG_WAITED_MS = 33,
    WIRE_TAG_COUNT = 34,
    /* A record: INDEX, LOCALITY, ORDERED, FINAL, OWN_COMPILES, NAME... (tests that stay together)
     */
    WIRE_TAG_GROUP = 35,
    WIRE_TAG_INDEX = 36,
    WIRE_TAG_LOCALITY = 37, /* equal for groups that share costly fixtures */
    WIRE_TAG_LAST = 38,
    WIRE_TAG_PATTERN = 39,
    WIRE_TAG_CURSOR = 40,
    WIRE_TAG_GPU_INFO = 41, /* a record: GPU, TEXT (its UUID), INDEX (its likely ordinal), AMD */
    WIRE_TAG_ORDERED = 42,  /* the group keeps its place in the plan */
    WIRE_TAG_PRIORITY = 43,
    WIRE_TAG_SLOT = 44, /* the client holds a CPU slot */
    /* A record that asks for COUNT of the listed GPU..., with HEAP, BYTES and PARTS_PER_MILLION */
    WIRE_TAG_CHOICE = 45,
    WIRE_TAG_LIMIT = 46, /* a record: BYTES, PARTS_PER_MILLION */
    WIRE_TAG_WORKSPACE_BYTES = 47,
    WIRE_TAG_NEEDS_START = 48, /* the task must ask before it starts, though it reserves nothing */
    WIRE_TAG_AGAIN = 49,       /* discard the attempt, and begin the task again */
    WIRE_TAG_FINAL = 50,       /* the attempt, or a group's first, cannot be discarded */
    WIRE_TAG_FRAMEWORK_BYTES = 51, /* what the framework's allocator holds, plus 1; 0 if unknown */
    WIRE_TAG_AMD = 52,
    WIRE_TAG_COMPILE_MS = 53, /* of the job whose run step the task is */
    WIRE_TAG_DENIED = 54,     /* an expired wait, a limit or a quarantine cut the attempt short */
    /* At a task's end, how much of its peak may serve other tasks too. At its beginning, how much
     * of the floor is fixtures that it uses. */
    WIRE_TAG_SHARED_BYTES = 55,
    WIRE_TAG_DRIVER_BYTES = 56, /* what the driver reports as free, plus 1; 0 if unknown */
    WIRE_TAG_TOTAL_BYTES = 57,
    WIRE_TAG_INTERRUPT = 58, /* a process's token */
    WIRE_TAG_RETRIED = 59,   /* the kind of a refusal that no longer counts, as a retry has come */
    WIRE_TAG_RECIPE = 60,    /* text from which a compile worker can make a kernel */
    WIRE_TAG_AUDIENCE = 61,  /* a token of the compile workers that were forked for one tuning */
    WIRE_TAG_OWN_COMPILES = 62, /* none of the group's kernels is to be compiled ahead */
    WIRE_TAG_RENDER_MINOR = 63, /* one for each GPU that KFD has, in its order */
    WIRE_TAG_RETRY =
        64, /* in a reply, the attempt is the retry of a failure, or with AGAIN the next */
    WIRE_TAG_RECENT_BYTES = 65, /* the task's peak since this was last asked for */
    WIRE_TAG_CANCELLED = 66,    /* the user has ended the attempt */
    WIRE_TAG_TESTS = 67,        /* how many tests shims have run for this very run */
    WIRE_TAG_UNFOLLOWED = 68, /* how many programs that had no supervisor were queued, or refused */
    WIRE_TAG_JUDGED = 69,     /* how many attempts their supervisors have ended */
};

/* These share a field with GPUGATE_TASK_*. */
enum wire_task_flag {
    WIRE_TASK_IN_GROUP = 256,       /* the test shares its process with its group, by request */
    WIRE_TASK_TEARDOWN = 512,       /* of the shared fixtures of the named test, which has ended */
    WIRE_TASK_LEAVES_SERVER = 1024, /* processes that outlive the task may serve later ones */
    WIRE_TASK_RETRIES = 2048,       /* a failure is to be retried, once and alone */
    WIRE_TASK_IS_RETRY = 4096,      /* only in HELLO: the attempt is that retry */
    WIRE_TASK_PARTS_JUDGED = 8192,  /* only in TASK_END: its tests get their own verdicts */
};

enum wire_lane_flag {
    WIRE_LANE_OBSERVER = 1,  /* the client has no lane: it only reads, or watches over a run */
    WIRE_LANE_OWNER = 2,     /* the client marks where its tasks begin and end */
    WIRE_LANE_ONE_SHOT = 4,  /* the lane's processes end with the task, so the lane has no floor */
    WIRE_LANE_WORKER = 8,    /* the lane takes tasks from the plan, and is replaced if retired */
    WIRE_LANE_USES_CPU = 16, /* the lane is one-shot, but its task counts against the CPU slots */
};

enum wire_slot_flag {
    WIRE_SLOT_RELEASE = 1, /* give up the slot, and ask for no other */
    WIRE_SLOT_FOR_GPU = 2, /* the step may have to wait for a GPU */
    WIRE_SLOT_RESUME = 4,  /* the step has waited for a GPU, and holds a reservation */
};

enum wire_kind {
    WIRE_KIND_ALLOCATION = 0,
    WIRE_KIND_CONTEXT = 1,
    WIRE_KIND_RESERVATION = 2, /* admits the task with all its memory at once */
    WIRE_KIND_START = 3,       /* admits the task with no memory; with no task, only chooses GPUs */
};

enum wire_request_flag {
    WIRE_REQUEST_NO_WAIT = 1,       /* answer WOULD_WAIT instead of queueing */
    WIRE_REQUEST_OR_LESS = 2,       /* when alone on the GPU, settle for what there is */
    WIRE_REQUEST_BESIDE_FLOORS = 4, /* retire no worker for this request */
    WIRE_REQUEST_PROVISIONAL = 8,   /* the grant lapses when the task first reaches the gate */
    WIRE_REQUEST_EXCLUSIVE = 16,    /* keep other tasks off the GPUs; with no task, other runs */
    WIRE_REQUEST_PAUSE_CPU = 32,    /* with EXCLUSIVE: pause the job steps too */
    WIRE_REQUEST_PLACES = 64,       /* the daemon chooses the GPUs, and the client goes there */
    WIRE_REQUEST_IMPORTS = 128,     /* the worker is still importing, and may be told to RETIRE */
    WIRE_REQUEST_MAY_TRIM = 256, /* with NO_WAIT: WOULD_WAIT too past the limit or the GPU's size */
};

/* What a failure looks like, before it is known who is to blame. */
enum wire_failure_kind {
    WIRE_FAILURE_NONE = 0,
    WIRE_FAILURE_OUT_OF_MEMORY = 1,
    WIRE_FAILURE_FAULT = 2, /* the task's own kernel faulted, and its context is lost */
    WIRE_FAILURE_RESET = 3, /* the GPU hung or was reset, which any process on it may have caused */
    WIRE_FAILURE_KERNEL_LIMIT = 4,
    WIRE_FAILURE_WRONG_TARGET = 5,
    WIRE_FAILURE_DEADLINE = 6,    /* a timer of the task's own ran out; such timers ignore waits */
    WIRE_FAILURE_CACHE_FLUSH = 7, /* the gate refused, so that an allocator empties its cache */
};

enum wire_kernel_event {
    WIRE_KERNEL_WANTED = 0,   /* the task needs it next, and it is not in the cache */
    WIRE_KERNEL_AWAITED = 1,  /* the task waits for another process to compile it */
    WIRE_KERNEL_BEGUN = 2,    /* the task compiles it */
    WIRE_KERNEL_COMPILED = 3, /* the task has done so */
    WIRE_KERNEL_FOUND = 4,    /* it was in the cache */
    WIRE_KERNEL_FAILED = 5,   /* the task's compile has, which it may be meant to */
};

enum wire_answer {
    WIRE_GRANTED = 0,
    WIRE_ASK_DRIVER = 1, /* waiting cannot help: let the driver give its own answer */
    WIRE_WOULD_WAIT = 2,
    WIRE_VICTIM = 3,
    WIRE_EXPIRED = 4,
    WIRE_INTERRUPTED = 5,
    WIRE_TOO_LARGE = 6,
    WIRE_RUN_GROUP = 7,
    WIRE_SEND_PLAN = 8,
    WIRE_RETIRE = 9,
    WIRE_PLAN_DONE = 10,
    WIRE_GRANTED_WITHOUT_ROOM = 11, /* the driver's answer is final */
    WIRE_OVER_LIMIT = 12,
    WIRE_QUARANTINED = 13,
    WIRE_DEADLOCKED = 14, /* with other tasks, none of which can be rerun */
    WIRE_COMPILE = 15,
};
