#include "util/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "util/environment.h"
#include "util/error.h"

#define DURATION_MAX_MS ((int64_t)365 * 24 * 3600 * 1000)
#define SIZE_HINT "write it like 512M, 1.5GiB or 40%%"

struct quantity {
    double number;
    char unit[8];
};

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* strtod() is avoided: it follows the host program's locale, and takes "inf", "-1" and "0x10". */
static bool quantity_parse(const char *text, struct quantity *quantity)
{
    double digits = 0;
    double divisor = 1;
    int count = 0;

    text += strspn(text, " \t");
    for (; is_digit(*text); text++, count++)
        digits = digits * 10 + (*text - '0');
    if (*text == '.') {
        for (text++; is_digit(*text); text++, count++) {
            digits = digits * 10 + (*text - '0');
            divisor *= 10;
        }
    }
    text += strspn(text, " \t");

    size_t length = strcspn(text, " \t");
    const char *rest = text + length + strspn(text + length, " \t");

    if (count == 0 || count > 30 || length >= sizeof quantity->unit || *rest)
        return false;
    quantity->number = digits / divisor;
    memcpy(quantity->unit, text, length);
    quantity->unit[length] = '\0';
    return true;
}

static int64_t size_unit_bytes(const char *unit)
{
    static const char prefixes[] = "KMGTP";

    if (strcasecmp(unit, "B") == 0)
        return 1;
    for (int i = 0; prefixes[i]; i++) {
        if (strncasecmp(unit, &prefixes[i], 1) != 0)
            continue;

        const char *rest = unit + 1;

        if (!*rest || !strcasecmp(rest, "B") || !strcasecmp(rest, "i") || !strcasecmp(rest, "iB"))
            return KIB << (10 * i);
    }
    return 0;
}

int size_parse(const char *text, struct size *size)
{
    struct quantity quantity;

    if (!quantity_parse(text, &quantity))
        return error_set(GPUGATE_EINVAL, "'%s' is not a size; " SIZE_HINT, text);
    if (strcmp(quantity.unit, "%") == 0) {
        if (quantity.number > 100)
            return error_set(GPUGATE_EINVAL, "'%s' is more than the whole card; use at most 100%%",
                             text);
        *size = (struct size){.parts_per_million = (int64_t)(quantity.number * 1e4 + 0.5)};
        return 0;
    }

    /* "--vram 4" never means four bytes, and guessing would admit the task with nothing. */
    if (!quantity.unit[0] && quantity.number > 0 && quantity.number < (double)MIB)
        return error_set(GPUGATE_EINVAL, "'%s' has no unit; " SIZE_HINT, text);

    int64_t unit_bytes = quantity.unit[0] ? size_unit_bytes(quantity.unit) : 1;
    double bytes = quantity.number * (double)unit_bytes;

    if (!unit_bytes)
        return error_set(GPUGATE_EINVAL, "'%s' has the unknown unit '%s'; " SIZE_HINT, text,
                         quantity.unit);
    if (bytes > (double)BYTES_MAX)
        return error_set(GPUGATE_EINVAL, "'%s' is larger than any GPU; " SIZE_HINT, text);
    *size = (struct size){.bytes = (int64_t)bytes};
    return 0;
}

int64_t size_resolve(struct size size, int64_t total_bytes)
{
    return size.bytes + scale64(total_bytes, size.parts_per_million, 1000000);
}

int duration_parse(const char *text, int64_t *ms)
{
    static const struct {
        const char *name;
        double ms;
    } units[] = {{"ms", 1}, {"", 1e3}, {"s", 1e3}, {"m", 6e4}, {"min", 6e4}, {"h", 36e5}};
    struct quantity quantity;
    bool parsed = quantity_parse(text, &quantity);

    for (size_t i = 0; parsed && i < COUNT_OF(units); i++) {
        double value = quantity.number * units[i].ms;

        if (strcasecmp(quantity.unit, units[i].name) != 0)
            continue;
        if (value > (double)DURATION_MAX_MS)
            return error_set(GPUGATE_EINVAL, "'%s' is over a year; use a shorter time", text);
        *ms = (int64_t)(value + 0.5);
        return 0;
    }
    return error_set(GPUGATE_EINVAL, "'%s' is not a time; write it like 500ms, 90s, 10m or 2h",
                     text);
}

int64_t digits_parse(const char *text, size_t max_digits)
{
    size_t length = strspn(text, "0123456789");

    return length && length <= max_digits && !text[length] ? (int64_t)leading_number(text) : -1;
}

struct unit_text size_text(int64_t bytes)
{
    struct unit_text out;

    if (bytes >= GIB)
        snprintf(out.text, sizeof out.text, "%.1f GiB", (double)bytes / (double)GIB);
    else if (bytes >= MIB)
        snprintf(out.text, sizeof out.text, "%d MiB", (int)((bytes + MIB / 2) / MIB));
    else if (bytes >= KIB)
        snprintf(out.text, sizeof out.text, "%d KiB", (int)(bytes / KIB));
    else
        snprintf(out.text, sizeof out.text, "%d B", (int)max64(bytes, 0));
    return out;
}

struct unit_text duration_text(int64_t ms)
{
    struct unit_text out;

    if (ms < 1000)
        snprintf(out.text, sizeof out.text, "%d ms", (int)ms);
    else if (ms < 600000)
        snprintf(out.text, sizeof out.text, "%.1f s", (double)ms / 1e3);
    else
        snprintf(out.text, sizeof out.text, "%" PRId64 " min", ms / 60000);
    return out;
}
