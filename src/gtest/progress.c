#include "gtest/progress.h"

#include <signal.h>

#include "gtest/lines.h"
#include "supervise/scope.h"
#include "supervise/tree.h"
#include "util/environment.h"
#include "util/xalloc.h"

void progress_open(struct progress *progress, const struct cases *cases, const struct batch *batch,
                   bool may_stop)
{
    *progress = (struct progress){.members = xcalloc(batch->count, sizeof *progress->members),
                                  .count = batch->count,
                                  .places = json_object(),
                                  .may_stop = may_stop,
                                  .running = PROGRESS_NONE,
                                  .suspect = PROGRESS_NONE};
    for (size_t i = 0; i < batch->count; i++) {
        const struct gtest_case *listed = &cases->items[batch->members[i]];

        progress->members[i].result =
            (struct gtest_case){.name = listed->name, .suite_length = listed->suite_length};
        json_object_set_new(progress->places, listed->name, json_integer((json_int_t)i));
    }
}

void progress_close(struct progress *progress)
{
    for (size_t i = 0; i < progress->count; i++) {
        free(progress->members[i].result.element);
        free(progress->members[i].text);
    }
    free(progress->members);
    free(progress->unchecked);
    json_decref(progress->places);
    *progress = (struct progress){0};
}

size_t progress_find(const struct progress *progress, const char *name)
{
    const json_t *place = name ? json_object_get(progress->places, name) : NULL;

    return place ? (size_t)json_integer_value(place) : PROGRESS_NONE;
}

/* Appends to a text whose end matters most. */
static void append(char *text, size_t *length, size_t capacity, char byte)
{
    if (*length == capacity) {
        *length /= 2;
        memcpy(text, text + *length, *length);
    }
    text[(*length)++] = (char)(byte ? byte : ' ');
    text[*length] = '\0';
}

/* Under --gtest_repeat a case ends several times, and has failed if it ever does. */
static void end_case(struct progress *progress, enum case_state state)
{
    struct member *member = &progress->members[progress->running];

    if (member->result.state != CASE_FAILED) {
        member->result.state = state;
        free(member->text);
        member->text = state == CASE_PASSED ? NULL : xstrdup(progress->text);
    }
    progress->unchecked =
        xgrow(progress->unchecked, progress->unchecked_count, sizeof *progress->unchecked);
    progress->unchecked[progress->unchecked_count++] = progress->running;
    progress->running = PROGRESS_NONE;
}

static bool take_line(struct progress *progress)
{
    if (progress->running == PROGRESS_NONE) {
        progress->running = progress_find(progress, lines_begun_case(progress->line));
        progress->text[progress->text_length = 0] = '\0';
        if (progress->running == PROGRESS_NONE)
            return false;
        progress->members[progress->running].counts = false;
        progress->has_begun = true;
        return true;
    }

    struct gtest_case *result = &progress->members[progress->running].result;
    enum case_state state = lines_ending(progress->line, result->name, &result->ms);

    if (state != CASE_PENDING)
        end_case(progress, state);
    return state != CASE_PENDING;
}

bool progress_is_sound(const struct progress *progress, enum gpugate_outcome outcome,
                       const char *text, int64_t *recent_bytes)
{
    struct gpugate_private_result result = {
        .outcome = outcome, .failure = text, .wants_recent = true};
    struct gpugate_private_verdict info;

    if (environment_flag(ENV_DISABLE) || !scope_is_connected() ||
        gpugate_private_task_judge(false, &result, &info) < 0)
        return true;
    *recent_bytes = max64(*recent_bytes, info.recent_bytes);
    return !progress->may_stop ||
           (!info.again && !info.denied && (outcome == GPUGATE_OUTCOME_PASSED || !*info.advice));
}

/*
 * The output is read a little late, so a peak is put down to each case that has ended since the
 * last check. A small one among them is found out when it has run by itself.
 */
static void check(struct progress *progress)
{
    size_t last = progress->unchecked[progress->unchecked_count - 1];
    int64_t recent_bytes = 0;

    for (size_t i = 0; i < progress->unchecked_count && !progress->is_stopped; i++) {
        const struct member *member = &progress->members[progress->unchecked[i]];

        if (member->result.state != CASE_PASSED) {
            progress->is_stopped =
                !progress_is_sound(progress,
                                   member->result.state == CASE_FAILED ? GPUGATE_OUTCOME_FAILED
                                                                       : GPUGATE_OUTCOME_SKIPPED,
                                   member->text, &recent_bytes);
            last = progress->unchecked[i];
        }
    }
    progress->is_stopped =
        progress->is_stopped ||
        !progress_is_sound(progress, GPUGATE_OUTCOME_PASSED, NULL, &recent_bytes);
    for (size_t i = 0; i < progress->unchecked_count && !progress->is_stopped; i++) {
        struct member *member = &progress->members[progress->unchecked[i]];

        member->counts = true;
        member->result.peak_bytes = max64(member->result.peak_bytes, recent_bytes);
    }
    free(progress->unchecked);
    progress->unchecked = NULL;
    progress->unchecked_count = 0;
    if (progress->is_stopped) {
        progress->suspect = last;
        tree_signal(SIGKILL);
    }
}

bool progress_feed(struct progress *progress, const char *bytes, size_t length)
{
    bool has_moved = false;

    for (size_t i = 0; i < length && !progress->is_stopped; i++) {
        append(progress->text, &progress->text_length, PROGRESS_TEXT_BYTES, bytes[i]);
        if (bytes[i] != '\n') {
            append(progress->line, &progress->line_length, PROGRESS_LINE_BYTES, bytes[i]);
            continue;
        }
        has_moved |= take_line(progress);
        progress->line[progress->line_length = 0] = '\0';
    }
    if (progress->unchecked_count)
        check(progress);
    return has_moved;
}
