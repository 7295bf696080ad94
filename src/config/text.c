#include "config/text.h"

#include <iconv.h>
#include <stdio.h>
#include <string.h>

#include "util/basics.h"
#include "util/error.h"
#include "util/must.h"
#include "wire/frame.h"

static int read_all(FILE *file, const char *path, size_t max_bytes, struct wire_buffer *content)
{
    const size_t chunk = 64 * KIB;
    size_t got;

    do {
        unsigned char *space = wire_reserve(content, chunk + 1);

        must_succeed(space);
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
static const char *wide_encoding(const struct wire_buffer *content)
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

static int narrow(const char *path, const char *encoding, struct wire_buffer *content)
{
    iconv_t converter = iconv_open("UTF-8", encoding);

    if ((intptr_t)converter == -1)
        return error_system("cannot convert %s from %s", path, encoding);

    size_t in_left = content->length;
    size_t out_left = 2 * in_left;
    char *utf8 = must_calloc(out_left + 1, 1);
    char *in = (char *)content->data;
    char *out = utf8;
    bool converted = iconv(converter, &in, &in_left, &out, &out_left) != (size_t)-1;

    iconv_close(converter);
    wire_free(content);
    *content = (struct wire_buffer){.data = (unsigned char *)utf8, .length = (size_t)(out - utf8)};
    return converted ? 0 : error_set(GPUGATE_EINVAL, "%s is not text; save it as UTF-8", path);
}

int text_read_file(const char *path, size_t max_bytes, char **text)
{
    static const char mark[] = "\xef\xbb\xbf";
    struct wire_buffer content = {0};
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");

    if (!file)
        return error_system("cannot open %s", path);

    int rc = read_all(file, path, max_bytes, &content);
    const char *encoding = rc == 0 ? wide_encoding(&content) : NULL;

    if (file != stdin)
        fclose(file);
    if (encoding)
        rc = narrow(path, encoding, &content);

    const char *start = (const char *)content.data;

    if (rc == 0 && strlen(start) != content.length)
        rc = error_set(GPUGATE_EINVAL, "%s is not text; save it as UTF-8", path);
    if (rc == 0)
        *text = must_strdup(strncmp(start, mark, strlen(mark)) == 0 ? start + strlen(mark) : start);
    wire_free(&content);
    return rc;
}

json_t *text_json(const char *text)
{
    json_t *string = json_string(text);

    if (string)
        return string;

    char *ascii = must_strdup(text);

    for (char *c = ascii; *c; c++)
        if ((unsigned char)*c > 0x7f)
            *c = '?';
    string = json_string(ascii);
    free(ascii);
    return string;
}

char *text_printable(const char *text)
{
    char *copy = must_strdup(text);

    for (char *c = copy; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = '?';
    return copy;
}
