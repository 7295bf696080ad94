/*
 * Shows on this machine what gpugate is for. A few processes each allocate a block, of a size that
 * fits twice in the free memory. Bare, the driver has to refuse the others; gated, all get theirs.
 * The GPU is never full, and the user's daemon has the two blocks set aside throughout.
 */
#include "doctor/scratch.h"
#include "gpu/probe.h"
#include "util/capture.h"
#include "util/clock.h"

#define CROWD 4
#define BLOCKS_THAT_FIT 2
#define BLOCK_PERCENT 36 /* of the free memory */
#define LEAST_FREE_BYTES (2 * GIB)
#define READING_PATIENCE_MS 2000
#define POLL_MS 20

enum state {
    STARTED,
    HOLDS,
    HAS_HELD,
    REFUSED,
    FAILED
};

struct crowd {
    struct scratch *scratch;
    int64_t block_bytes;
    bool gated;
    struct timed_child members[CROWD];
    enum state states[CROWD];
    int count;

    int64_t began_ms, took_ms;
    int64_t used_before_bytes, peak_bytes;
    int most_waiting, waiting;
    char failure[ERROR_MESSAGE_MAX];
    const char *fix; /* for that failure */
};

static const struct fixes bare_fixes = {FIX_INSTALL, FIX_CRASH, FIX_HANG};

/* The gated crowd runs only after the bare one has shown that the card and the runtime work. */
static const struct fixes gated_fixes = {FIX_INSTALL, FIX_REPORT,
                                         FIX_SLOW "; otherwise " FIX_REPORT};

static const json_t *vram_in(const json_t *status, const char *id)
{
    const json_t *gpu = checks_gpu_in(json_object_get(status, "gpus"), id);

    return json_array_get(json_object_get(gpu, "heaps"), 0);
}

static json_t *fetch_users_status(const void *unused)
{
    (void)unused;
    return checks_fetch_status();
}

/* What other tasks have reserved and not yet taken is free to the driver, but is not touched. */
static json_t *claim_blocks(const void *data)
{
    const struct scratch *scratch = data;
    json_t *status = timed_child_run(fetch_users_status, NULL, scratch->checks->timeout_ms);
    const json_t *vram = vram_in(status, scratch->id);
    int64_t free_bytes = json_get_number(vram, "total_bytes") - json_get_number(vram, "used_bytes");
    int64_t block_bytes = scale64(free_bytes, BLOCK_PERCENT, 100) / (2 * MIB) * (2 * MIB);

    if (!status)
        return NULL;
    if (free_bytes < LEAST_FREE_BYTES) {
        error_describe("%s has only %s free", scratch->id, size_text(free_bytes).text);
        return NULL;
    }
    if (!scratch_claim(scratch, WIRE_KIND_RESERVATION, BLOCKS_THAT_FIT * block_bytes))
        return NULL;
    return json_pack("{ss sI sI si}", "gpu", scratch->id, "free_bytes", (json_int_t)free_bytes,
                     "block_bytes", (json_int_t)block_bytes, "processes", CROWD);
}

static json_t *exec_member(const void *data)
{
    const struct crowd *crowd = data;
    char size[32];

    snprintf(size, sizeof size, "%lldM", (long long)(crowd->block_bytes / MIB));
    return scratch_exec_probe(crowd->scratch, crowd->gated, size);
}

static int count_in(const struct crowd *crowd, enum state state)
{
    int count = 0;

    for (int i = 0; i < crowd->count; i++)
        count += crowd->states[i] == state;
    return count;
}

static const char *choose_fix(const struct crowd *crowd, int member, enum child_failure failure)
{
    if (crowd->gated || failure != CHILD_EXITED)
        return fixes_choose(crowd->gated ? &gated_fixes : &bare_fixes, failure);
    if (crowd->states[member] == REFUSED)
        return "see whether another program has taken the memory";
    return timed_child_exited_with(&crowd->members[member], HEALTH_FAILED)
               ? "the card or its driver is at fault: see what `sudo dmesg` says"
               : bare_fixes.crash;
}

static void note_failure(struct crowd *crowd, int member, enum child_failure failure)
{
    bool refused = failure == CHILD_EXITED &&
                   timed_child_exited_with(&crowd->members[member], HEALTH_INCONCLUSIVE);

    crowd->states[member] = refused ? REFUSED : FAILED;
    if (refused && crowd->fix)
        return;
    snprintf(crowd->failure, sizeof crowd->failure, "%s", error_message());
    crowd->fix = choose_fix(crowd, member, failure);
}

static void start_member(struct crowd *crowd)
{
    int member = crowd->count++;

    if (timed_child_start(&crowd->members[member], exec_member, crowd) < 0)
        note_failure(crowd, member, CHILD_NOT_STARTED);
}

static void look_at_member(struct crowd *crowd, int member)
{
    struct timed_child *child = &crowd->members[member];
    char text[256];

    if (crowd->states[member] != STARTED)
        return;
    if (timed_child_has_ended(child, 0))
        note_failure(crowd, member, timed_child_failure());
    else if (strstr(capture_last_line(child->output_fd, text, sizeof text), PROBE_HOLDING))
        crowd->states[member] = HOLDS;
}

static int64_t read_use(struct crowd *crowd)
{
    struct scratch *scratch = crowd->scratch;
    json_t *status = timed_child_run(scratch_fetch_status, scratch, scratch->checks->timeout_ms);
    int64_t used_bytes = json_get_number(vram_in(status, scratch->id), "used_bytes");

    crowd->waiting = scratch_count_waiters(status, NULL);
    crowd->most_waiting = (int)max64(crowd->most_waiting, crowd->waiting);
    crowd->peak_bytes = max64(crowd->peak_bytes, used_bytes);
    json_decref(status);
    return used_bytes;
}

/* False once the time is up. Members that are yet to allocate have then failed. */
static bool look(struct crowd *crowd)
{
    int64_t timeout_ms = crowd->scratch->checks->timeout_ms;

    clock_sleep_ms(POLL_MS);
    for (int i = 0; i < crowd->count; i++)
        look_at_member(crowd, i);
    read_use(crowd);
    if (clock_now_ms() - crowd->began_ms < timeout_ms && !timed_child_is_interrupted())
        return true;
    error_describe("it got no memory within %s", duration_text(timeout_ms).text);
    for (int i = 0; i < crowd->count; i++)
        if (crowd->states[i] == STARTED)
            note_failure(crowd, i, CHILD_TIMED_OUT);
    return false;
}

static void end_holders(struct crowd *crowd)
{
    for (int i = 0; i < crowd->count; i++) {
        if (crowd->states[i] == HOLDS) {
            timed_child_end(&crowd->members[i]);
            crowd->states[i] = HAS_HELD;
        }
    }
}

static void end_crowd(struct crowd *crowd)
{
    end_holders(crowd);
    for (int i = 0; i < crowd->count; i++)
        timed_child_end(&crowd->members[i]);
    crowd->took_ms = clock_now_ms() - crowd->began_ms;
}

static bool reading_shows(const struct crowd *crowd, int blocks)
{
    return crowd->peak_bytes - crowd->used_before_bytes >= blocks * crowd->block_bytes / 10 * 9;
}

/* One at a time, so that a driver that overcommits is not pushed further. None knows of a budget.
 */
static void run_bare(struct crowd *crowd)
{
    int count = json_get_flag(crowd->scratch->gpu, "budgeted") ? BLOCKS_THAT_FIT : CROWD;

    crowd->began_ms = clock_now_ms();
    crowd->used_before_bytes = read_use(crowd);
    while (crowd->count < count && count_in(crowd, HOLDS) <= BLOCKS_THAT_FIT &&
           !count_in(crowd, FAILED)) {
        start_member(crowd);
        while (count_in(crowd, STARTED) && look(crowd))
            continue;
    }
    for (int64_t end_ms = clock_now_ms() + READING_PATIENCE_MS;
         !reading_shows(crowd, count_in(crowd, HOLDS)) && clock_now_ms() < end_ms && look(crowd);)
        continue;
    end_crowd(crowd);
}

/* Those that hold are ended only when another is seen to wait for them. */
static void run_gated(struct crowd *crowd)
{
    crowd->began_ms = clock_now_ms();
    while (crowd->count < CROWD)
        start_member(crowd);
    while (count_in(crowd, STARTED) && look(crowd))
        if (crowd->waiting)
            end_holders(crowd);
    end_crowd(crowd);
}

static json_t *facts_of(const struct crowd *crowd)
{
    return json_pack("{si si si si sI sI}", "served", count_in(crowd, HAS_HELD), "refused",
                     count_in(crowd, REFUSED), "failed", count_in(crowd, FAILED), "most_waiting",
                     crowd->most_waiting, "peak_bytes", (json_int_t)crowd->peak_bytes, "took_ms",
                     (json_int_t)crowd->took_ms);
}

/* False if there is no point in going on. */
static bool judge_bare(struct checks *checks, const struct crowd *crowd)
{
    const struct scratch *scratch = crowd->scratch;
    struct unit_text block = size_text(crowd->block_bytes);
    int served = count_in(crowd, HAS_HELD);

    if (count_in(crowd, FAILED) || !served) {
        checks_report(checks, LEVEL_FAILURE, crowd->fix,
                      "without the gate, a process could not use %s on %s: %s", block.text,
                      scratch->id, crowd->failure);
        return false;
    }
    if (json_get_flag(scratch->gpu, "budgeted"))
        checks_report(checks, LEVEL_NOTE, "none is needed",
                      "%s has a budget, so the run without the gate stopped short of it",
                      scratch->id);
    else if (served > BLOCKS_THAT_FIT)
        checks_report(checks, LEVEL_WARNING, FIX_REPORT,
                      "without the gate, the driver gave out %d blocks of %s on %s, which is more "
                      "than was free",
                      served, block.text, scratch->id);
    else
        checks_report(checks, LEVEL_OK, NULL,
                      "without the gate, %d of %d processes that each wanted %s on %s ran out of "
                      "memory",
                      count_in(crowd, REFUSED), CROWD, block.text, scratch->id);
    if (!reading_shows(crowd, served) && !json_get_flag(scratch->gpu, "budgeted"))
        checks_report(checks, LEVEL_FAILURE, FIX_REPORT,
                      "they held %s, but the use that is read through %s rose by only %s",
                      size_text(served * crowd->block_bytes).text,
                      json_get_text(scratch->gpu, "backend"),
                      size_text(crowd->peak_bytes - crowd->used_before_bytes).text);
    return true;
}

static void judge_gated(struct checks *checks, const struct crowd *crowd)
{
    int served = count_in(crowd, HAS_HELD);

    if (served < CROWD)
        checks_report(checks, LEVEL_FAILURE, crowd->fix,
                      "with the gate, only %d of %d got their memory: %s", served, CROWD,
                      crowd->failure);
    else if (!crowd->most_waiting)
        checks_report(checks, LEVEL_FAILURE, FIX_REPORT,
                      "with the gate, none of the %d had to wait", CROWD);
    else
        checks_report(checks, LEVEL_OK, NULL,
                      "with the gate, all %d got their memory in %s; up to %d waited, and the "
                      "highest use was %s of %s",
                      CROWD, duration_text(crowd->took_ms).text, crowd->most_waiting,
                      size_text(crowd->peak_bytes).text,
                      json_get_size(crowd->scratch->gpu, "total_bytes").text);
}

/* The defaults, but for a budget. */
static json_t *settings_for(const struct scratch *scratch)
{
    char size[32];

    snprintf(size, sizeof size, "%lldM",
             (long long)(json_get_number(scratch->gpu, "total_bytes") / MIB));
    return json_get_flag(scratch->gpu, "budgeted")
               ? json_pack("{s{ss}}", "budgets", scratch->id, size)
               : json_object();
}

void check_load(struct checks *checks)
{
    struct scratch scratch = {.checks = checks};

    if (!(checks->load = scratch_choose_gpu(&scratch, claim_blocks)))
        return;

    struct crowd bare = {&scratch, json_get_number(checks->load, "block_bytes"), .gated = false};
    struct crowd gated = {&scratch, bare.block_bytes, .gated = true};

    if (scratch_start(&scratch, settings_for(&scratch))) {
        run_bare(&bare);
        json_object_set_new(checks->load, "bare", facts_of(&bare));
        if (judge_bare(checks, &bare)) {
            run_gated(&gated);
            json_object_set_new(checks->load, "gated", facts_of(&gated));
            judge_gated(checks, &gated);
        }
    }
    scratch_end(&scratch);
}
