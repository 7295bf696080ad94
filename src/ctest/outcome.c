#include "ctest/outcome.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ctest/match.h"

/* Each of the patterns comes with a '|' before it. */
static bool output_matches(int fd, const char *patterns)
{
    static struct match match;
    static char piece[MATCH_WINDOW_BYTES];
    ssize_t length;

    if (!patterns || match_open(&match, patterns + 1) < 0)
        return false;
    for (off_t at = 0; (length = pread(fd, piece, sizeof piece, at)) > 0; at += length)
        match_feed(&match, piece, (size_t)length);
    if (match.length && match.text[match.length - 1] != '\n')
        match_feed(&match, "\n", 1);
    match_close(&match);
    return match.found;
}

void outcome_decide(const struct shim_env *test, struct output *output, struct attempt *attempt)
{
    int status = WEXITSTATUS(attempt->end.wait_status);
    bool has_patterns = test->pass_patterns || test->fail_patterns || test->skip_patterns;
    int fd = has_patterns ? memfd_create("gpugate-output", MFD_CLOEXEC) : -1;

    if (has_patterns)
        output_release(output, fd);

    bool skips = status == test->skip_status || output_matches(fd, test->skip_patterns);
    bool succeeds = (test->pass_patterns ? output_matches(fd, test->pass_patterns) : !status) &&
                    !output_matches(fd, test->fail_patterns);

    if (has_patterns)
        close(fd);
    attempt->is_failure = !skips && succeeds == test->will_fail;
    if (skips)
        attempt->outcome = GPUGATE_OUTCOME_SKIPPED;
}
