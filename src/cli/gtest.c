#include <unistd.h>

#include "cli/cli.h"
#include "cli/export.h"
#include "client/project.h"
#include "config/host.h"
#include "gtest/lines.h"
#include "gtest/listing.h"
#include "gtest/spread.h"
#include "gtest/write_xml.h"
#include "supervise/child_env.h"
#include "supervise/supervise.h"
#include "util/clock.h"
#include "util/environment.h"
#include "util/files.h"
#include "util/json_get.h"
#include "util/log.h"
#include "util/xalloc.h"
#include "wire/names.h"

#define JOBS_MAX 1024

enum {
    JOBS,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [JOBS] = {"jobs", "N", "run N processes at a time (the default is one for each core)", 'j'},
};

/* Without the history, every case counts as small. */
static void recall_peaks(const struct gtest_run *run, const char *project)
{
    char *prefix = xformat("%s::", flags_program(run->flags));
    json_t *peaks = json_object();
    struct trace trace = {0};

    export_fetch(&(struct export_filter){project, prefix, false}, &trace);
    for (size_t i = 0; i < trace.count; i++)
        json_put_number(peaks, trace.records[i].test, trace.records[i].footprint.peak_bytes);
    for (size_t i = 0; trace.count && i < run->cases->count; i++) {
        char *name = batch_case_name(run->flags, &run->cases->items[i]);
        char bounded[WIRE_NAME_MAX + 1];

        wire_bound_name(name, bounded);
        run->cases->items[i].peak_bytes = json_get_number(peaks, bounded);
        free(name);
    }
    trace_free(&trace);
    json_decref(peaks);
    free(prefix);
}

/* The daemon has a record only of each batch, so the large cases in them get theirs here. */
static void remember_peaks(const struct gtest_run *run, const char *project)
{
    struct trace trace = {0};

    for (size_t i = 0; i < run->cases->count; i++) {
        const struct gtest_case *ended = &run->cases->items[i];
        int64_t bytes = ended->peak_bytes;

        if (!ended->is_estimated)
            continue;

        struct trace_record record = {.test = batch_case_name(run->flags, ended),
                                      .project = xstrdup(project),
                                      .gpu_model = xstrdup(""),
                                      .footprint = {true, bytes, bytes, bytes, ended->ms},
                                      .samples = xcalloc(1, sizeof *record.samples),
                                      .sample_count = 1,
                                      .at_ms = clock_wall_ms()};

        record.samples[0].held_bytes = bytes;
        trace_add(&trace, &record);
    }
    export_restore(&trace, project);
    trace_free(&trace);
}

static int report(const struct gtest_run *run, struct results *results, struct xml_report *xml)
{
    size_t not_run = cases_count(run->cases, CASE_PENDING);

    xml->ms = clock_wall_ms() - xml->began_wall_ms;
    lines_print_end(run->cases, xml->ms);
    fflush(stdout);
    if (not_run)
        log_line("%zu cases were not run%s", not_run,
                 results->has_begun ? "" : ", because the program dies before its first case");
    if (results->has_strays)
        log_line("the program has run cases that a process's filter did not name, so some ran more "
                 "than once. Does it set a filter of its own?");
    if (results->status || results->outside.count)
        log_line("the program has also failed outside its cases; see its output above");
    if (!results->status && (results->has_failure || results->outside.count || not_run))
        results->status = EXIT_FAILURE;
    results_add_outside(results, run->cases);
    return run->flags->report_path ? files_write(run->flags->report_path, write_xml, xml) : 0;
}

static int run_cases(const struct gtest_run *run, int *stop_signal)
{
    struct xml_report xml = {run->cases, clock_wall_ms(), 0};
    bool is_gated = !environment_flag(ENV_DISABLE);
    struct results results = {0};
    char project[PROJECT_NAME_MAX];
    int rc = listing_read(run->flags, run->folder, run->cases);

    if (rc < 0)
        return rc;
    flags_clear_variables();
    project_name(project);
    if (is_gated)
        recall_peaks(run, project);
    lines_print_start(run->cases);
    rc = spread_cases(run, &results, stop_signal);
    if (rc == 0 && !*stop_signal)
        rc = report(run, &results, &xml);
    if (rc == 0 && !*stop_signal && is_gated) {
        remember_peaks(run, project);
        supervise_print_summary();
    }
    cases_free(&results.outside);
    return rc < 0 ? rc : results.status;
}

static int open_run(const struct task_options *task_options)
{
    child_env_put_options(task_options);
    if (environment_flag(ENV_DISABLE))
        return 0;

    int rc = cli_check_config();
    int gpu_count = rc < 0 ? rc : supervise_open_run(task_options);

    if (gpu_count == 0) {
        log_line("no GPU found; running the cases ungated");
        setenv(ENV_DISABLE, "1", 1);
    }
    return gpu_count < 0 ? gpu_count : 0;
}

static int run_program(struct gtest_run *run)
{
    const char *report_path = run->flags->report_path;
    int stop_signal = 0;
    char *folder;
    int rc;

    if (report_path) {
        files_make_parents(report_path);
        if (cli_check_writable(report_path) < 0)
            return GPUGATE_EINVAL;
        files_remove_stale(report_path);
    }
    if ((rc = open_run(run->options)) < 0)
        return rc;
    if (!(run->folder = folder = files_make_folder(files_temporary_parent(), "gpugate-gtest-")))
        return GPUGATE_ESYSTEM;
    rc = run_cases(run, &stop_signal);
    files_remove_tree(folder);
    free(folder);
    if (stop_signal)
        child_die_by(stop_signal);
    return rc;
}

static int run(const struct cli_arguments *arguments)
{
    const char *jobs = arguments->values[JOBS];
    struct cases cases = {0};
    struct flags flags;
    struct gtest_run gtest = {&flags, &arguments->options, &cases,
                              .jobs = jobs ? (int)digits_parse(jobs, 4) : host_cpu_count("")};

    if (gtest.jobs < 1 || gtest.jobs > JOBS_MAX)
        return error_set(GPUGATE_EINVAL, "--jobs: '%.40s' is not a number from 1 to %d", jobs,
                         JOBS_MAX);
    if (!arguments->operand_count)
        return error_set(GPUGATE_EINVAL, "no program given; try `gpugate gtest -j 16 ./tests`");

    int rc = flags_read(arguments->operands, &flags);

    if (rc == 0)
        rc = flags.runs_nothing ? child_exec(arguments->operands) : run_program(&gtest);
    cases_free(&cases);
    flags_free(&flags);
    return rc;
}

const struct cli_command cli_gtest = {
    .name = "gtest",
    .operands = "PROGRAM [ARGUMENT]...",
    .summary = "Run a GoogleTest program's cases side by side",
    .details =
        "Small cases share a process. One that is large, crashes or is rerun gets its own.\n"
        "The program's filters, shard variables and XML output work as they do without gpugate,\n"
        "and --timeout is for each case.\n\n"
        "    gpugate gtest -j 16 ./rocblas-test --gtest_filter='*quick*' "
        "--gtest_output=xml:out.xml\n\n"
        "The exit status is 1 if a case failed, or 125 if gpugate did.",
    .options = options,
    .takes_task_options = true,
    .wraps_command = true,
    .run = run,
};
