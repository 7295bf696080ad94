#include "gtest/read_xml.h"

#include <expat.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/error.h"
#include "util/text.h"
#include "util/xalloc.h"

struct reader {
    XML_Parser parser;
    const char *text;
    struct cases *cases;
    char *suite;
    struct gtest_case open; /* has a name inside a <testcase> */
    const char *open_at;
};

static const char *attribute(const char **attributes, const char *name)
{
    for (; *attributes; attributes += 2)
        if (strcmp(attributes[0], name) == 0)
            return attributes[1];
    return "";
}

static void on_start(void *data, const char *element, const char **attributes)
{
    struct reader *reader = data;

    if (strcmp(element, "testsuite") == 0) {
        free(reader->suite);
        reader->suite = xstrdup(attribute(attributes, "name"));
    } else if (strcmp(element, "testcase") == 0 && reader->suite && !reader->open.name) {
        bool has_run = strcmp(attribute(attributes, "status"), "notrun") != 0;
        bool is_skipped = strcmp(attribute(attributes, "result"), "skipped") == 0;

        reader->open_at = reader->text + XML_GetCurrentByteIndex(reader->parser);
        reader->open = (struct gtest_case){
            .name = xformat("%s.%s", reader->suite, attribute(attributes, "name")),
            .suite_length = strlen(reader->suite),
            .state = !has_run     ? CASE_DISABLED
                     : is_skipped ? CASE_SKIPPED
                                  : CASE_PASSED,
            .ms = (int64_t)(strtod(attribute(attributes, "time"), NULL) * 1000)};
    } else if (strcmp(element, "failure") == 0) {
        reader->open.state = CASE_FAILED;
    }
}

static void on_end(void *data, const char *element)
{
    struct reader *reader = data;
    const char *end = reader->text + XML_GetCurrentByteIndex(reader->parser) +
                      XML_GetCurrentByteCount(reader->parser);

    if (strcmp(element, "testcase") != 0 || !reader->open.name)
        return;
    reader->open.element = xformat("%.*s", (int)(end - reader->open_at), reader->open_at);
    cases_add(reader->cases, &reader->open);
    reader->open = (struct gtest_case){0};
}

/* gtest copies the bytes of a failure's message, whether they are UTF-8 or not. */
static json_t *read_text(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
    void *bytes = mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, fd, 0);
    json_t *text = bytes == MAP_FAILED ? NULL : text_json_bytes(bytes, (size_t)size);

    if (text)
        munmap(bytes, (size_t)size);
    if (fd >= 0)
        close(fd);
    return text;
}

int read_xml(const char *path, struct cases *cases)
{
    json_t *text = read_text(path);

    if (!text)
        return error_set(GPUGATE_ESYSTEM, "the program has written no XML");

    struct reader reader = {XML_ParserCreate("UTF-8"), json_string_value(text), .cases = cases};
    int rc = 0;

    xalloc_check(reader.parser);
    XML_SetUserData(reader.parser, &reader);
    XML_SetElementHandler(reader.parser, on_start, on_end);
    if (!XML_Parse(reader.parser, reader.text, (int)json_string_length(text), true))
        rc = error_set(GPUGATE_EINVAL, "line %lu of the program's XML: %s",
                       (unsigned long)XML_GetCurrentLineNumber(reader.parser),
                       XML_ErrorString(XML_GetErrorCode(reader.parser)));
    XML_ParserFree(reader.parser);
    free(reader.open.name);
    free(reader.suite);
    json_decref(text);
    return rc;
}
