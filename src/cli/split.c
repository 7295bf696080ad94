/* Gives the pytest plugin its shard's tests, so that the split has one implementation. */
#include "shard/split.h"
#include "cli/cli.h"
#include "util/error.h"
#include "util/json_get.h"

enum {
    SHARD,
    SHARD_HISTORY,
};

static const struct cli_option options[CLI_OPTIONS_MAX + 1] = {
    [SHARD] = CLI_SHARD_OPTION,
    [SHARD_HISTORY] = CLI_SHARD_HISTORY_OPTION,
};

static void add_tests(struct split *split, const json_t *tests)
{
    JSON_EACH (i, entry, tests) {
        size_t test = split_add(split, json_as_text(json_array_get(entry, 0)));

        for (size_t tie = 1; tie < json_array_size(entry); tie++)
            split_tie(split, test, "group", json_as_text(json_array_get(entry, tie)));
    }
}

static void print_share(const struct split *split, const struct shard *shard)
{
    json_t *own = json_array();

    for (size_t i = 0; i < split->count; i++)
        if (split->tests[i].shard == shard->number)
            json_array_append_new(own, json_integer((json_int_t)i));
    cli_print_json(json_pack("{so ss ss}", "tests", own, "label", split_label(split, shard).text,
                             "line", split_describe(split, shard, "tests").text));
}

static int run(const struct cli_arguments *arguments)
{
    struct split split = {0};
    struct shard shard;
    json_error_t syntax;
    int rc = cli_read_shard(arguments->values[SHARD], arguments->values[SHARD_HISTORY], &shard);

    if (rc < 0 || !shard.count)
        return rc < 0 ? rc : error_set(GPUGATE_EINVAL, "give --shard");

    json_t *tests = json_loadf(stdin, 0, &syntax);

    if (!tests)
        return error_set(GPUGATE_EINVAL, "standard input: %s", syntax.text);
    add_tests(&split, tests);
    if ((rc = split_solve_for(&split, &shard)) == 0)
        print_share(&split, &shard);
    json_decref(tests);
    split_free(&split);
    return rc;
}

const struct cli_command cli_split = {
    .name = "split",
    .operands = "",
    .summary = "Say which of the tests on standard input, [[NAME, GROUP...], ...], a shard has",
    .options = options,
    .internal = true,
    .run = run,
};
