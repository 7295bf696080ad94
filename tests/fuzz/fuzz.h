/* What the libFuzzer targets share. Each checks its subject's guarantees, beyond not crashing. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/basics.h"
#include "util/error.h"
#include "util/text.h"
#include "util/xalloc.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define EXPECT(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))

/* The targets run with stderr closed, since the daemon logs. */
void __sanitizer_report_error_summary(const char *summary); /* NOLINT: the runtime's own name */

static inline _Noreturn void fuzz_fail(const char *condition, const char *file, int line)
{
    __sanitizer_report_error_summary(xformat("%s:%d: expected %s", file, line, condition));
    abort();
}

/* Reads the input as a user's file is read, in whatever encoding. NULL if it is not text. */
static inline char *fuzz_read_as_file(const uint8_t *data, size_t size)
{
    int fd = memfd_create("input", MFD_CLOEXEC);
    char *path = xformat("/proc/self/fd/%d", fd);
    char *text = NULL;

    EXPECT(write(fd, data, size) == (ssize_t)size);
    EXPECT((text_read_file(path, MIB, &text) == 0) == (text != NULL));
    close(fd);
    free(path);
    return text;
}

/* A refusal has to say which file it is about. */
static inline void fuzz_expect_refusal(int rc, const char *origin)
{
    EXPECT(rc == GPUGATE_EINVAL);
    EXPECT(strncmp(error_message(), origin, strlen(origin)) == 0);
}
