#include "util/text.h"

#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/basics.h"
#include "util/error.h"
#include "util/xalloc.h"

struct content {
    unsigned char *data; /* ends with a NUL, which `length` does not count */
    size_t length;
};

static int read_all(FILE *file, const char *path, size_t max_bytes, struct content *content)
{
    size_t chunk;
    size_t got;

    do {
        chunk = (size_t)clamp64((int64_t)content->length, 64 * KIB, 16 * MIB);
        content->data = realloc(content->data, content->length + chunk + 1);
        xalloc_check(content->data);

        unsigned char *space = content->data + content->length;

        got = fread(space, 1, chunk, file);
        space[got] = '\0';
        content->length += got;
        if (content->length > max_bytes)
            return error_set(GPUGATE_EINVAL, "%s is over the limit of %zu MiB", path,
                             max_bytes >> 20);
    } while (got == chunk);
    return ferror(file) ? error_system("cannot read %s", path) : 0;
}

/* JSON begins with an ASCII character, so UTF-16 shows even without a byte-order mark. */
static const char *wide_encoding(const struct content *content)
{
    const unsigned char *data = content->data;

    if (content->length < 2)
        return NULL;
    if ((data[0] == 0xff && data[1] == 0xfe) || (data[0] && !data[1]))
        return "UTF-16LE";
    if ((data[0] == 0xfe && data[1] == 0xff) || (!data[0] && data[1]))
        return "UTF-16BE";
    return NULL;
}

static int convert_to_utf8(const char *path, const char *encoding, struct content *content)
{
    iconv_t converter = iconv_open("UTF-8", encoding);

    if ((intptr_t)converter == -1)
        return error_system("cannot convert %s from %s", path, encoding);

    size_t in_left = content->length;
    size_t out_left = 2 * in_left;
    char *utf8 = xcalloc(out_left + 1, 1);
    char *in = (char *)content->data;
    char *out = utf8;
    bool converted = iconv(converter, &in, &in_left, &out, &out_left) != (size_t)-1;

    iconv_close(converter);
    free(content->data);
    *content = (struct content){.data = (unsigned char *)utf8, .length = (size_t)(out - utf8)};
    return converted ? 0 : error_set(GPUGATE_EINVAL, "%s is not text; save it as UTF-8", path);
}

int text_read_file(const char *path, size_t max_bytes, char **text)
{
    static const char mark[] = "\xef\xbb\xbf";
    struct content content = {0};
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");

    if (!file)
        return error_system("cannot open %s", path);

    int rc = read_all(file, path, max_bytes, &content);
    const char *encoding = rc == 0 ? wide_encoding(&content) : NULL;

    if (file != stdin)
        fclose(file);
    if (encoding)
        rc = convert_to_utf8(path, encoding, &content);

    const char *start = (const char *)content.data;

    if (rc == 0 && strlen(start) != content.length)
        rc = error_set(GPUGATE_EINVAL, "%s is not text; save it as UTF-8", path);
    if (rc == 0)
        *text = xstrdup(strncmp(start, mark, strlen(mark)) == 0 ? start + strlen(mark) : start);
    free(content.data);
    return rc;
}

int32_t text_decode(const char *text, size_t length, size_t *size)
{
    static const int32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    unsigned char first = (unsigned char)text[0];
    size_t count = (size_t)(first >= 0xc0) * 2 + (first >= 0xe0) + (first >= 0xf0);
    int32_t code = first & (0x7f >> count);

    *size = 1;
    if (first < 0x80)
        return first;
    if (!count || count > length || first > 0xf4)
        return -1;
    for (size_t i = 1; i < count; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return -1;
        code = code << 6 | (text[i] & 0x3f);
    }
    if (code < least[count] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        return -1;
    *size = count;
    return code;
}

/* A copy with '?' for each byte that is not UTF-8, and perhaps for each control character. */
static char *clean_copy(const char *text, size_t *length, bool keep_controls)
{
    char *copy = xcalloc(*length + 1, 1);
    size_t kept = 0;

    for (size_t at = 0, size; at < *length; at += size) {
        int32_t code = text_decode(text + at, *length - at, &size);
        bool control = code < ' ' || (code >= 0x7f && code < 0xa0);

        if (code < 0 || (control && !keep_controls)) {
            copy[kept++] = '?';
        } else {
            memcpy(copy + kept, text + at, size);
            kept += size;
        }
    }
    *length = kept;
    return copy;
}

json_t *text_json_bytes(const char *text, size_t length)
{
    char *valid = clean_copy(text, &length, true);
    json_t *string = json_stringn(valid, length);

    free(valid);
    return string;
}

json_t *text_json(const char *text)
{
    return text_json_bytes(text, strlen(text));
}

char *text_from_json(json_t *document, size_t flags)
{
    char *text = json_dumps(document, flags);

    xalloc_check(text);
    json_decref(document);
    return text;
}

char *text_printable(const char *text)
{
    size_t length = strlen(text);

    return clean_copy(text, &length, false);
}
