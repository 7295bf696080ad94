/* What the checks share. Each adds findings, and facts for those after it and for a bug report. */
#pragma once

#include "config/config.h"
#include "doctor/fixes.h"
#include "util/error.h"
#include "util/json_get.h"

enum level {
    LEVEL_OK,
    LEVEL_NOTE,    /* worth knowing, and perhaps intended */
    LEVEL_WARNING, /* gpugate works, but less well, or something could not be checked */
    LEVEL_FAILURE,
    LEVEL_COUNT
};

/* A vendor's software. */
struct vendor_info {
    const char *runtime; /* as the probe names it */
    const char *title;
    const char *library;
};

extern const struct vendor_info amd_vendor, nvidia_vendor;

struct checks {
    int64_t timeout_ms;
    FILE *out;
    const char *check; /* the name of the check that is under way */
    int counts[LEVEL_COUNT];

    struct config config;
    json_t *findings;
    json_t *gpus, *libraries, *runtimes;
    json_t *daemon; /* NULL unless the daemon has answered */
    json_t *load;   /* NULL unless that check has run */
    bool gate_loads;
};

/* `fix` may be NULL for LEVEL_OK alone. */
void checks_report(struct checks *checks, enum level level, const char *fix, const char *format,
                   ...) __attribute__((format(printf, 4, 5)));

void checks_write_conclusion(const struct checks *checks);

/* Writes ~ for the user's home folder, in every string of the document. */
void checks_hide_home(json_t *document);

/* The item of an array whose "id" that is, or NULL. */
const json_t *checks_gpu_in(const json_t *gpus, const char *id);

const struct vendor_info *checks_vendor_of(const json_t *gpu);
int checks_count_gpus(const struct checks *checks, const struct vendor_info *vendor);

/* The daemon's status. Call this only in a timed child. */
json_t *checks_fetch_status(void);

/* In the order in which they run. */
void check_gpus(struct checks *checks);
void check_libraries(struct checks *checks);
void check_ordinals(struct checks *checks);
void check_permissions(struct checks *checks);
void check_daemon(struct checks *checks);
void check_admission(struct checks *checks);
void check_load(struct checks *checks);
