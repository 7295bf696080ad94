/*
 * What the build machine's headers and static libraries call, and glibc 2.28 lacks. Only a program
 * that is linked against GLIBC_SYSROOT has this file; the linker names any function that is still
 * missing.
 */
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>

/*
 * The headers of glibc 2.38 and later send the strtol() family to these names. The new functions
 * differ only in that they take "0b" as a prefix in bases 0 and 2.
 */
#define FORWARD(type, name)                                                 \
    type old_##name(const char *text, char **end, int base) __asm__(#name); \
    type __isoc23_##name(const char *text, char **end, int base)            \
    {                                                                       \
        return old_##name(text, end, base);                                 \
    }

FORWARD(long, strtol)
FORWARD(long long, strtoll)
FORWARD(unsigned long, strtoul)
FORWARD(unsigned long long, strtoull)

/* Expat salts its hash tables with this. Like glibc's own, it has no way to fail but to abort. */
void arc4random_buf(void *buffer, size_t size)
{
    for (char *next = buffer, *end = next + size; next < end;) {
        ssize_t got = getrandom(next, (size_t)(end - next), 0);

        if (got > 0)
            next += got;
        else if (errno != EINTR)
            abort();
    }
}

uint32_t arc4random(void)
{
    uint32_t number;

    arc4random_buf(&number, sizeof number);
    return number;
}
