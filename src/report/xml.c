#include "report/xml.h"

#include <inttypes.h>
#include <string.h>

#include "util/text.h"

#define REPLACEMENT "\xef\xbf\xbd"

static void write_escaped(FILE *out, const char *text, size_t length, bool in_attribute)
{
    for (size_t at = 0, size; at < length; at += size) {
        int32_t code = text_decode(text + at, length - at, &size);
        bool blank = code == '\t' || code == '\n';

        if (code == '\r' || (blank && in_attribute) ||
            (code > 0 && code < 0x80 && strchr("&<>\"", code)))
            fprintf(out, "&#%d;", (int)code);
        else if ((code < ' ' && !blank) || code == 0xfffe || code == 0xffff)
            fputs(REPLACEMENT, out);
        else
            fwrite(text + at, 1, size, out);
    }
}

void xml_write_attribute(FILE *out, const char *name, const char *value)
{
    fprintf(out, " %s=\"", name);
    write_escaped(out, value, strlen(value), true);
    fputc('"', out);
}

void xml_write_property(FILE *out, const char *name, const char *value)
{
    fprintf(out, "        <property name=\"gpugate_%s\"", name);
    xml_write_attribute(out, "value", value);
    fputs("/>\n", out);
}

void xml_write_figure(FILE *out, const char *name, int64_t value)
{
    fprintf(out, "        <property name=\"gpugate_%s\" value=\"%" PRId64 "\"/>\n", name, value);
}

void xml_write_shard(FILE *out, const char *label, int64_t unfinished)
{
    fputs("    <properties>\n", out);
    xml_write_property(out, "shard", label);
    xml_write_figure(out, "unfinished", unfinished);
    fputs("    </properties>\n", out);
}

void xml_write_text(FILE *out, const char *text, size_t length)
{
    write_escaped(out, text, length, false);
}
