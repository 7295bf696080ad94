/* The report as one page: page.html, with the JSON document in place of its placeholder. */
#include <string.h>

#include "report/run_report.h"

#define PLACEHOLDER "@REPORT@"

extern const char page_template[];

__asm__(".pushsection .rodata\n"
        "page_template: .incbin \"src/report/page.html\"\n"
        ".byte 0\n"
        ".popsection");

/* Each '<' is escaped, as it could end the script element. JSON has '<' only inside strings. */
static int write_escaped(const char *text, size_t length, void *out)
{
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '<')
            fputs("\\u003c", out);
        else
            putc_unlocked(text[i], (FILE *)out);
    }
    return 0;
}

void html_write(FILE *out, const void *report)
{
    const char *placeholder = strstr(page_template, PLACEHOLDER);

    fwrite(page_template, 1, (size_t)(placeholder - page_template), out);
    json_dump_callback(report, write_escaped, out, JSON_COMPACT);
    fputs(placeholder + strlen(PLACEHOLDER), out);
}
