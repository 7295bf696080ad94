#include <inttypes.h>

#include "cli/cli.h"
#include "shard/split.h"
#include "sim/sim.h"
#include "store/work.h"
#include "util/error.h"
#include "util/json_get.h"
#include "util/units.h"

#define WORKERS_MAX 1024

enum {
    GPU,
    WORKERS,
    FLOOR,
    HEADROOM,
    EXIT,
    RESTART,
    WARM_UP,
    HISTORY,
    NO_COMPILE_AHEAD,
    SHARDS,
    JSON,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [GPU] = {"card", "SIZE", "the card's free memory (24G)"},
    [WORKERS] = {"workers", "N", "what -n would be (16)"},
    [FLOOR] = {"floor", "SIZE", "what each worker on the GPU keeps between tests (780M)"},
    [HEADROOM] = {"headroom", "SIZE", "memory that is never granted (512M)"},
    [EXIT] = {"exit", "TIME", "how long a retired worker takes to free its floor (0.4s)"},
    [RESTART] = {"restart", "TIME",
                 "how long after the retirement its replacement is ready (0.7s)"},
    [WARM_UP] = {"warm-up", "TIME",
                 "how much longer a replacement takes over its first test (0.5s)"},
    [HISTORY] = {"history", NULL, "replay as a second run, with every test's record known"},
    [NO_COMPILE_AHEAD] = {"no-compile-ahead", NULL, "have each test compile its own kernels"},
    [SHARDS] = {"shards", "N", "split it as --shard does, and replay each part on its own card"},
    [JSON] = {"json", NULL, "print a JSON document"},
};

static const char *value_of(const struct cli_arguments *arguments, int option, const char *fallback)
{
    return arguments->values[option] ? arguments->values[option] : fallback;
}

static int read_size(const struct cli_arguments *arguments, int option, const char *fallback,
                     int64_t total_bytes, int64_t *bytes)
{
    struct size size = {0};
    int rc = cli_blame(&options[option], size_parse(value_of(arguments, option, fallback), &size));

    *bytes = size_resolve(size, total_bytes);
    return rc;
}

static int read_time(const struct cli_arguments *arguments, int option, const char *fallback,
                     int64_t *ms)
{
    return cli_blame(&options[option], duration_parse(value_of(arguments, option, fallback), ms));
}

static int read_setup(const struct cli_arguments *arguments, struct sim_setup *setup)
{
    struct core_pool_spec *gpu = &setup->gpu;
    const char *workers = value_of(arguments, WORKERS, "16");
    int rc;

    if ((rc = read_size(arguments, GPU, "24G", 0, &gpu->total_bytes)) ||
        (rc = read_size(arguments, FLOOR, "780M", gpu->total_bytes, &gpu->context_bytes)) ||
        (rc = read_size(arguments, HEADROOM, "512M", gpu->total_bytes, &gpu->headroom_bytes)) ||
        (rc = read_time(arguments, EXIT, "0.4s", &setup->exit_ms)) ||
        (rc = read_time(arguments, RESTART, "0.7s", &setup->restart_ms)) ||
        (rc = read_time(arguments, WARM_UP, "0.5s", &setup->warm_up_ms)))
        return rc;
    if (gpu->total_bytes <= gpu->context_bytes + gpu->headroom_bytes)
        return error_set(
            GPUGATE_EINVAL,
            "--card must be a size such as 24G, above --floor and --headroom together");
    setup->workers = (int)digits_parse(workers, 7);
    if (setup->workers < 1 || setup->workers > WORKERS_MAX)
        return error_set(GPUGATE_EINVAL, "--workers: '%s' is not a number from 1 to %d", workers,
                         WORKERS_MAX);
    setup->history = arguments->values[HISTORY];
    setup->compiles_ahead = !arguments->values[NO_COMPILE_AHEAD];
    return 0;
}

static json_t *describe(size_t tests, const struct sim_result *result)
{
    return json_pack("{sI sI sI sI sI sI sI sI sI so}", "tests", (json_int_t)tests, "wall_ms",
                     (json_int_t)result->wall_ms, "lower_bound_ms",
                     (json_int_t)result->lower_bound_ms, "waited_ms", (json_int_t)result->waited_ms,
                     "reruns", (json_int_t)result->reruns, "too_large",
                     (json_int_t)result->too_large, "peak_bytes", (json_int_t)result->peak_bytes,
                     "peak_workers", (json_int_t)result->peak_workers, "retired",
                     (json_int_t)result->retired, "work", work_json(&result->work));
}

static void print_text(size_t tests, const struct sim_setup *setup, const struct sim_result *result)
{
    printf("%zu tests on a %s card with %d workers, %s history\n", tests,
           size_text(setup->gpu.total_bytes).text, setup->workers,
           setup->history ? "with" : "without");
    printf("  wall time   %s (lower bound %s)\n", duration_text(result->wall_ms).text,
           duration_text(result->lower_bound_ms).text);
    printf("  peak use    %s\n", size_text(result->peak_bytes).text);
    printf("  waited      %s in all\n", duration_text(result->waited_ms).text);
    printf("  workers     up to %" PRId64 " on the GPU, %" PRId64 " retired\n",
           result->peak_workers, result->retired);
    printf("  reruns      %" PRId64 "\n", result->reruns);
    if (result->work.ahead_count || result->work.compile_ms)
        printf("  compiles    %s in tests, and %s for %" PRId64 " kernels ahead\n",
               duration_text(result->work.compile_ms).text,
               duration_text(result->work.ahead_ms).text, result->work.ahead_count);
    if (result->too_large)
        printf("  too large   %" PRId64 " would fail for lack of memory, even alone\n",
               result->too_large);
}

/* The shard's trace shares its records with the whole trace, so only its array is freed. */
static json_t *replay_shard(const struct trace *trace, const struct split *split, int number,
                            const struct sim_setup *setup)
{
    struct trace part = {0};

    for (size_t i = 0; i < trace->count; i++)
        if (split->tests[i].shard == number)
            trace_add(&part, &trace->records[i]);

    struct sim_result result = part.count ? sim_run(&part, setup) : (struct sim_result){0};

    free(part.records);
    return describe(part.count, &result);
}

static json_t *replay_shards(const struct trace *trace, int count, const struct sim_setup *setup)
{
    json_t *shards = json_array();
    struct split split = {0};
    int64_t slowest_ms = 0;
    int64_t total_ms = 0;

    for (size_t i = 0; i < trace->count; i++)
        split_add(&split, trace->records[i].test);
    split_solve(&split, trace, count);
    for (int number = 1; number <= count; number++) {
        json_t *shard = replay_shard(trace, &split, number, setup);

        slowest_ms = max64(slowest_ms, json_get_number(shard, "wall_ms"));
        total_ms += json_get_number(shard, "wall_ms");
        json_array_append_new(shards, shard);
    }
    split_free(&split);
    return json_pack("{sI sI sI so}", "tests", (json_int_t)trace->count, "wall_ms",
                     (json_int_t)slowest_ms, "mean_wall_ms", (json_int_t)(total_ms / count),
                     "shards", shards);
}

static void print_shards(const json_t *result)
{
    const json_t *shards = json_object_get(result, "shards");

    JSON_EACH (i, shard, shards)
        printf("shard %zu/%zu: %" PRId64 " tests in %s\n", i + 1, json_array_size(shards),
               json_get_number(shard, "tests"), json_get_time(shard, "wall_ms").text);
    printf("The slowest takes %s, and the mean is %s.\n", json_get_time(result, "wall_ms").text,
           json_get_time(result, "mean_wall_ms").text);
}

static void replay(const struct trace *trace, const struct sim_setup *setup, int shard_count,
                   bool as_json)
{
    if (shard_count) {
        json_t *result = replay_shards(trace, shard_count, setup);

        if (as_json)
            cli_print_json(json_incref(result));
        else
            print_shards(result);
        json_decref(result);
        return;
    }

    struct sim_result result = sim_run(trace, setup);

    if (as_json)
        cli_print_json(describe(trace->count, &result));
    else
        print_text(trace->count, setup, &result);
}

static int run(const struct cli_arguments *arguments)
{
    const char *shards = arguments->values[SHARDS];
    struct sim_setup setup = {0};
    struct trace trace;
    int shard_count = 0;
    int rc = read_setup(arguments, &setup);

    if (rc == 0 && shards)
        rc = cli_blame(&options[SHARDS], shard_parse_count(shards, &shard_count));
    if (rc < 0)
        return rc;
    if (!arguments->operand_count)
        return error_set(GPUGATE_EINVAL, "name a trace; `gpugate run --trace FILE` records one");
    rc = trace_load(arguments->operands[0], &trace);
    if (rc < 0)
        return rc;
    if (!trace.count)
        return error_set(GPUGATE_EINVAL, "%s has no tests; `gpugate run --trace FILE` records some",
                         arguments->operands[0]);
    replay(&trace, &setup, shard_count, arguments->values[JSON]);
    trace_free(&trace);
    return 0;
}

const struct cli_command cli_simulate = {
    .name = "simulate",
    .operands = "TRACE",
    .summary = "Replay a trace through the real policy, on a card of any size",
    .details = "TRACE comes from `gpugate run --trace` or `gpugate history export`; - is standard\n"
               "input. No GPU and no daemon is needed.\n\n"
               "    gpugate simulate --card 48G --workers 32 trace.jsonl",
    .options = options,
    .operands_max = 1,
    .run = run,
};
