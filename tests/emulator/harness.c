/*
 * Drives src/devices and the fdinfo reader as the daemon and the supervisor do, and prints JSON.
 *
 *   harness read                          the cards and the first reading, then a reading for each
 *                                         line of input, which gives the extras
 *   harness check DEADLINE_MS ROUNDS      checks all cards at once, each so many times in a row
 *   harness abandon                       starts checks, and shuts down at the end of the input
 *   harness fdinfo PID
 *   harness probe ...                     as gpugate does, since a checkup runs its own program
 */
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "gpu/health_check.h"
#include "gpu/sampler.h"
#include "supervise/fdinfo.h"
#include "util/environment.h"

extern const struct cli_command cli_probe;

static uv_loop_t loop;
static struct config config;
static struct sampler sampler;
static struct health_check checkups[GPUS_MAX];
static int rounds_left[GPUS_MAX];
static int64_t deadline_ms;

static void print(json_t *document)
{
    json_dumpf(document, stdout, JSON_COMPACT);
    putchar('\n');
    fflush(stdout);
    json_decref(document);
}

static json_t *heaps(const int64_t bytes[HEAP_COUNT])
{
    return json_pack("[III]", (json_int_t)bytes[0], (json_int_t)bytes[1], (json_int_t)bytes[2]);
}

static const char *first_trouble(const struct sampler *from)
{
    for (int i = 0; i < from->list.count; i++)
        if (from->reading.gpus[i].trouble[0])
            return from->reading.gpus[i].trouble;
    return "";
}

static void print_reading(struct sampler *from)
{
    const struct sampler_reading *reading = &from->reading;
    json_t *cards = json_array();
    json_t *processes = reading->has_processes ? json_array() : json_null();

    for (int i = 0; i < from->list.count; i++) {
        const struct gpu *card = &from->list.gpus[i];

        json_array_append_new(
            cards, json_pack("{ss ss ss ss ss sb sb si so so}", "id", card->id, "uuid", card->uuid,
                             "model", card->model, "architecture", card->architecture, "backend",
                             card->backend, "amd", card->amd, "budgeted", card->budgeted, "ordinal",
                             card->ordinal, "total", heaps(card->total_bytes), "used",
                             heaps(reading->gpus[i].used_bytes)));
    }
    for (int i = 0; i < reading->process_count; i++) {
        const struct gpu_process *process = &reading->processes[i];

        json_array_append_new(
            processes, json_pack("[iiI]", process->pid, process->gpu, (json_int_t)process->bytes));
    }
    print(json_pack("{so so ss ss}", "cards", cards, "processes", processes, "trouble",
                    from->list.trouble, "reading_trouble", first_trouble(from)));
}

static void read_on_request(void)
{
    char line[16];

    print_reading(&sampler);
    while (fgets(line, sizeof line, stdin)) {
        sampler_request(&sampler, (unsigned)leading_number(line));
        while (sampler.in_flight)
            uv_run(&loop, UV_RUN_ONCE);
    }
}

static void on_result(struct health_check *check, enum health_result result, const char *cause)
{
    print(json_pack("[sis]", check->gpu->id, result, cause));
    if (--rounds_left[check - checkups] > 0)
        health_check_start(check, &loop, check->gpu, deadline_ms, on_result);
}

static void start_checks(int64_t wait_ms, int rounds)
{
    deadline_ms = wait_ms;
    uv_update_time(&loop);
    for (int i = 0; i < sampler.list.count; i++) {
        rounds_left[i] = rounds;
        health_check_start(&checkups[i], &loop, &sampler.list.gpus[i], deadline_ms, on_result);
    }
}

/* Until the last child is reaped, too. */
static void await_checks(void)
{
    for (int i = 0; i < sampler.list.count; i++)
        while (checkups[i].in_flight || checkups[i].child)
            uv_run(&loop, UV_RUN_ONCE);
}

static int print_fdinfo(pid_t pid)
{
    struct fdinfo_use uses[GPUS_MAX];
    size_t count = fdinfo_read("/proc", &pid, 1, uses, GPUS_MAX);
    json_t *by_gpu = json_object();

    for (size_t i = 0; i < count; i++)
        json_object_set_new(by_gpu, uses[i].gpu, heaps(uses[i].bytes));
    print(by_gpu);
    return EXIT_SUCCESS;
}

static int probe(char **argv)
{
    struct cli_arguments arguments;
    bool wants_help = false;
    int rc = cli_parse(&cli_probe, argv, &arguments, &wants_help);

    if (rc == 0)
        rc = cli_probe.run(&arguments); /* which returns only with an error */
    fprintf(stderr, "gpugate: %s\n", error_message());
    return rc == GPUGATE_EINVAL ? EXIT_USAGE : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "probe") == 0)
        return probe(argv + 2);
    if (argc == 3 && strcmp(argv[1], "fdinfo") == 0)
        return print_fdinfo((pid_t)leading_number(argv[2]));
    if (argc < 2 || config_load(&config, NULL) < 0 || uv_loop_init(&loop) < 0)
        return EXIT_USAGE;
    sampler_open(&sampler, &loop, &config, print_reading);
    if (argc == 4 && strcmp(argv[1], "check") == 0) {
        start_checks((int64_t)leading_number(argv[2]), (int)leading_number(argv[3]));
        await_checks();
    } else if (strcmp(argv[1], "abandon") == 0) {
        start_checks(INT32_MAX, 1);
        getchar();
    } else {
        read_on_request();
    }
    for (int i = 0; i < GPUS_MAX; i++)
        health_check_close(&checkups[i]);
    sampler_close(&sampler);
    uv_run(&loop, UV_RUN_DEFAULT);
    return uv_loop_close(&loop) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
