/* Sizes and durations: what is accepted is in range, and reads the same when written out again. */
#include "util/units.h"

#include <inttypes.h>

#include "fuzz.h"

static void check_size(const char *text)
{
    struct size size;
    struct size again;
    char exact[32];

    if (size_parse(text, &size) < 0)
        return;
    EXPECT(size.bytes >= 0 && size.bytes <= BYTES_MAX);
    EXPECT(size.parts_per_million >= 0 && size.parts_per_million <= 1000000);
    EXPECT(size.bytes ? !size.parts_per_million : size_resolve(size, 24 * GIB) <= 24 * GIB);
    snprintf(exact, sizeof exact, "%" PRId64 "B", size.bytes);
    EXPECT(size_parse(exact, &again) == 0 && again.bytes == size.bytes);
    EXPECT(size_parse(size_text(size.bytes).text, &again) == 0);
    EXPECT(again.bytes >= size.bytes / 2 && again.bytes <= size.bytes * 2);
}

static void check_duration(const char *text)
{
    int64_t ms;
    int64_t again;

    if (duration_parse(text, &ms) < 0)
        return;
    EXPECT(ms >= 0);
    EXPECT(duration_parse(duration_text(ms).text, &again) == 0);
    EXPECT(llabs(again - ms) <= ms / 10);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = memcpy(xcalloc(size + 1, 1), data, size);

    check_size(text);
    check_duration(text);
    free(text);
    return 0;
}
