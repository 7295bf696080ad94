#include "report/summary.h"

#include <inttypes.h>

#include "config/text.h"
#include "util/units.h"

static const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

static void write_leaks(FILE *out, const struct core_run *run)
{
    fprintf(out, "%" PRId64 " tests left memory allocated in their worker%s\n", run->leaks_seen,
            run->leaks_seen > run->leak_count ? ", among them:" : ":");
    for (int i = 0; i < run->leak_count; i++) {
        char *name = text_printable(run->leaks[i].name);

        fprintf(out, "  %s  %s\n", size_text(run->leaks[i].bytes).text, name);
        free(name);
    }
}

void summary_write(FILE *out, const struct core *core, const struct core_run *run)
{
    const struct core_stats *stats = &run->stats;

    if (!stats->requests && !stats->peak_bytes)
        return;
    fprintf(out,
            "peak use %s of %s; %" PRId64 " of %" PRId64 " test%s waited, %s in all; %" PRId64
            " rerun%s\n",
            size_text(stats->peak_bytes).text,
            size_text(core->pools[stats->peak_pool].spec.total_bytes).text, stats->tasks_waited,
            stats->tasks, plural(stats->tasks), duration_text(stats->waited_ms).text, stats->reruns,
            plural(stats->reruns));
    if (stats->peak_workers)
        fprintf(out, "up to %" PRId64 " worker%s on the GPU; %" PRId64 " retired and replaced\n",
                stats->peak_workers, plural(stats->peak_workers), stats->retired);
    if (stats->too_large)
        fprintf(out, "%" PRId64 " test%s ran out of memory with no other test in the way\n",
                stats->too_large, plural(stats->too_large));
    if (run->leak_count)
        write_leaks(out, run);
}
