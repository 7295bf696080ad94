#include "shard/shard.h"

#include <stdio.h>
#include <unistd.h>

#include "util/environment.h"
#include "util/error.h"
#include "util/files.h"
#include "util/xalloc.h"

/* Returns 0 unless the text is a number from 1 to SHARDS_MAX. */
static int number_in(const char *text, size_t length)
{
    bool valid = strspn(text, "0123456789") == length && length <= 4;

    return valid && leading_number(text) <= SHARDS_MAX ? (int)leading_number(text) : 0;
}

int shard_parse_count(const char *text, int *count)
{
    *count = number_in(text, strlen(text));
    if (!*count)
        return error_set(GPUGATE_EINVAL, "'%.40s' is not a number from 1 to %d", text, SHARDS_MAX);
    return 0;
}

int shard_parse(const char *text, struct shard *shard)
{
    const char *slash = strchr(text, '/');

    shard->number = slash ? number_in(text, (size_t)(slash - text)) : 0;
    shard->count = slash ? number_in(slash + 1, strlen(slash + 1)) : 0;
    if (!shard->number || shard->number > shard->count)
        return error_set(GPUGATE_EINVAL,
                         "'%.40s' is no shard; write I/N, as in 2/4, with I from 1 to N and N at "
                         "most %d",
                         text, SHARDS_MAX);
    return 0;
}

void shard_collect_reports_in(const char *folder)
{
    setenv(ENV_SHARD_FOLDER, folder, 1);
    setenv(ENV_SHARD_COLLECTS, "1", 1);
}

int shard_offer(const struct shard *shard)
{
    char *folder = NULL;
    char text[24];

    if (!environment_flag(ENV_SHARD_COLLECTS)) {
        if (!(folder = files_make_folder(files_temporary_parent(), "gpugate-shard-")))
            return GPUGATE_ESYSTEM;
        setenv(ENV_SHARD_FOLDER, folder, 1);
        free(folder);
    }

    char *history = shard->history ? files_absolute(shard->history) : xstrdup("");

    snprintf(text, sizeof text, "%d/%d", shard->number, shard->count);
    setenv(ENV_SHARD, text, 1);
    setenv(ENV_SHARD_HISTORY, history, 1);
    free(history);
    return 0;
}

void shard_forget_takers(void)
{
    struct argv receipts = files_list(environment_text(ENV_SHARD_FOLDER), ".taken");

    for (size_t i = 0; i < receipts.count; i++)
        unlink(receipts.items[i]);
    argv_free(&receipts);
}

bool shard_withdraw(void)
{
    const char *folder = environment_text(ENV_SHARD_FOLDER);
    struct argv receipts = files_list(folder, ".taken");
    bool taken = receipts.count > 0;

    argv_free(&receipts);
    if (!environment_flag(ENV_SHARD_COLLECTS))
        files_remove_tree(folder);
    return taken;
}

/* Receipts sort in the order of taking. The process id separates two that are taken at once. */
static void name_receipt(const char *folder, struct shard_receipt *receipt)
{
    struct argv earlier = files_list(folder, ".taken");
    char *stem = xformat("%s/%04zu-%d", folder, earlier.count, (int)getpid());

    receipt->path = xformat("%s.taken", stem);
    receipt->report = environment_flag(ENV_SHARD_COLLECTS) ? xformat("%s.xml", stem) : NULL;
    free(stem);
    argv_free(&earlier);
}

int shard_take(struct shard *shard, struct shard_receipt *receipt)
{
    static const char *const names[] = {ENV_SHARD, ENV_SHARD_HISTORY, ENV_SHARD_FOLDER,
                                        ENV_SHARD_COLLECTS};
    const char *offer = environment_text(ENV_SHARD);

    *receipt = (struct shard_receipt){0};
    if (!offer)
        return 0;
    if (shard->count)
        return error_set(GPUGATE_EINVAL, "this is shard %s of `gpugate run` already", offer);
    if (shard_parse(offer, shard) < 0)
        return GPUGATE_EINVAL;
    shard->history = environment_text(ENV_SHARD_HISTORY); /* unsetenv() frees nothing */
    if (environment_text(ENV_SHARD_FOLDER))
        name_receipt(environment_text(ENV_SHARD_FOLDER), receipt);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        unsetenv(names[i]);
    return 0;
}

int shard_sign(const struct shard_receipt *receipt, const char *wanted_report)
{
    return receipt->path ? files_put(receipt->path, wanted_report ? wanted_report : "") : 0;
}
