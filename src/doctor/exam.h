/* What the checks share. Each adds findings, and facts for those after it and for a bug report. */
#ifndef DOCTOR_EXAM_H
#define DOCTOR_EXAM_H

#include "config/config.h"
#include "doctor/errand.h"
#include "report/document.h"
#include "util/error.h"

#define FIX_REPORT "report it to gpugate, with the output of `gpugate doctor --json`"

enum level {
    LEVEL_OK,
    LEVEL_NOTE,    /* worth knowing, and perhaps intended */
    LEVEL_WARNING, /* gpugate works, but less well, or something could not be checked */
    LEVEL_FAILURE,
    LEVEL_COUNT
};

/* A vendor's software. */
struct stack {
    const char *runtime; /* as the probe names it */
    const char *title;
    const char *library;
};

extern const struct stack stack_amd, stack_nvidia;

struct exam {
    int64_t patience_ms;
    FILE *out;
    const char *check; /* that is under way */
    int counts[LEVEL_COUNT];

    struct config config;
    json_t *findings;
    json_t *cards, *libraries, *runtimes;
    json_t *daemon; /* NULL unless it has answered */
    bool gate_loads;
};

/* `fix` may be NULL for LEVEL_OK alone. */
void exam_find(struct exam *exam, enum level level, const char *fix, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

void exam_write_conclusion(const struct exam *exam);

/* Writes ~ for the user's home folder, in every string of the document. */
void exam_hide_home(json_t *document);

/* The item of an array whose "id" that is, or NULL. */
const json_t *exam_card_in(const json_t *cards, const char *id);

const struct stack *exam_stack_of(const json_t *card);
int exam_count_cards(const struct exam *exam, const struct stack *stack);

/* The daemon's status, for an errand. */
json_t *exam_fetch_status(void);

/* In the order in which they run. */
void cards_check(struct exam *exam);
void libraries_check(struct exam *exam);
void numbering_check(struct exam *exam);
void permissions_check(struct exam *exam);
void liaison_check(struct exam *exam);
void selftest_check(struct exam *exam);

#endif
