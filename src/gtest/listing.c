#include "gtest/listing.h"

#include <stdlib.h>
#include <unistd.h>

#include "gtest/read_xml.h"
#include "supervise/child.h"
#include "util/error.h"
#include "util/files.h"

static int run_listing(const struct flags *flags, const char *path)
{
    static struct output output;
    struct argv command = {0};
    struct child_end end;

    argv_add_all(&command, &flags->command);
    argv_add(&command, "--gtest_list_tests");
    argv_add_format(&command, "--gtest_output=xml:%s", path);
    output_open(&output, OUTPUT_WITHHELD, NULL);

    int rc = child_run(command.items, &(struct child_watch){.output = &output}, &end);

    if (rc == 0 && end.interrupted)
        rc = error_set(GPUGATE_EINTERRUPTED, "interrupted");
    if (rc == 0 && !end.started) {
        output_release(&output, STDERR_FILENO);
        rc = error_set(GPUGATE_EINVAL, "name the program as a shell would, such as ./tests");
    }
    if (rc == 0 && (end.wait_status || access(path, F_OK) < 0)) {
        output_release(&output, STDERR_FILENO);
        rc = error_set(GPUGATE_EINVAL,
                       "'%s' does not list its cases with these arguments. It has to be a program "
                       "of GoogleTest 1.8.1 or later; for any other, use `gpugate run`",
                       command.items[0]);
    }
    output_close(&output);
    argv_free(&command);
    return rc;
}

int listing_read(const struct flags *flags, const char *folder, struct cases *cases)
{
    struct path path = path_format("%s/list.xml", folder);
    int rc = run_listing(flags, path.text);

    if (rc == 0)
        rc = read_xml(path.text, cases);
    for (size_t i = 0; i < cases->count; i++) {
        struct gtest_case *listed = &cases->items[i];

        listed->state =
            cases_is_named_disabled(listed) && !flags->runs_disabled ? CASE_DISABLED : CASE_PENDING;
        free(listed->element);
        listed->element = NULL;
    }
    return rc;
}
