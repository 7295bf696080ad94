/* ctest has read these files already, so they are valid and have no cycle. */
#include "ctest/preset.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/error.h"
#include "util/files.h"
#include "util/json_get.h"
#include "util/text.h"

#define DEPTH_MAX 64

static json_t *load(const char *path)
{
    char *text = NULL;
    json_t *document = text_read_file(path, GIB, &text) == 0 ? json_loads(text, 0, NULL) : NULL;

    free(text);
    return document;
}

/* Adds the test presets of a file, and of those that it includes, by name. */
static void collect(const char *path, int depth, json_t *presets) // NOLINT(misc-no-recursion)
{
    json_t *document = depth < DEPTH_MAX ? load(path) : NULL;
    const char *slash = strrchr(path, '/');

    JSON_EACH (i, item, json_object_get(document, "testPresets"))
        json_object_set(presets, json_string_value(json_object_get(item, "name")), item);
    JSON_EACH (i, item, json_object_get(document, "include")) {
        const char *name = json_as_text(item);
        int folder_length = slash && *name != '/' ? (int)(slash + 1 - path) : 0;

        collect(path_format("%.*s%s", folder_length, path, name).text, depth + 1, presets);
    }
    json_decref(document);
}

struct search {
    const json_t *presets;
    const char *group, *field;
    bool incomplete;
};

/* A preset's own value, else that of the first of its parents that has one. */
// NOLINTNEXTLINE(misc-no-recursion)
static json_t *inherit(struct search *search, const char *name, int depth)
{
    const json_t *preset = depth < DEPTH_MAX ? json_object_get(search->presets, name) : NULL;
    json_t *value = json_object_get(json_object_get(preset, search->group), search->field);
    const json_t *parents = json_object_get(preset, "inherits");

    search->incomplete |= !preset;
    if (!value && json_is_string(parents))
        return inherit(search, json_string_value(parents), depth + 1);
    for (size_t i = 0; !value && i < json_array_size(parents); i++)
        value = inherit(search, json_string_value(json_array_get(parents, i)), depth + 1);
    return value;
}

static json_t *look_up(struct search *search, const char *name, const char *group,
                       const char *field)
{
    search->group = group;
    search->field = field;
    return inherit(search, name, 0);
}

/* Expands the macros that are known here. Gives "" if the text has any other, or is too long. */
static void expand(const char *text, const char *preset_name, char path[PATH_MAX])
{
    char *source = getcwd(NULL, 0);
    const char *const macros[][2] = {{"${sourceDir}", source}, {"${presetName}", preset_name}};
    size_t length = 0;

    while (*text && length < PATH_MAX - 1) {
        size_t i = 0;

        while (i < COUNT_OF(macros) && strncmp(text, macros[i][0], strlen(macros[i][0])) != 0)
            i++;
        if (i < COUNT_OF(macros) && source) {
            length += (size_t)snprintf(path + length, PATH_MAX - length, "%s", macros[i][1]);
            text += strlen(macros[i][0]);
        } else if (*text == '$') {
            break;
        } else {
            path[length++] = *text++;
        }
    }
    path[*text || length >= PATH_MAX ? 0 : length] = '\0';
    free(source);
}

int preset_read(const char *name, const char *file, struct preset *preset)
{
    json_t *presets = json_object();
    struct search search = {.presets = presets};
    int rc = 0;

    collect(file ? file : "CMakePresets.json", 0, presets);
    if (!file)
        collect("CMakeUserPresets.json", 0, presets);
    preset->timeout_seconds = json_integer_value(look_up(&search, name, "execution", "timeout"));
    preset->known = !search.incomplete;

    const json_t *repeat = look_up(&search, name, "execution", "repeat");
    const char *junit = json_string_value(look_up(&search, name, "output", "outputJUnitFile"));

    preset->tries =
        json_get_equals(repeat, "mode", "after-timeout") ? json_get_number(repeat, "count") : 0;
    expand(junit ? junit : "", name, preset->junit);
    preset->junit_is_unknown = junit && *junit && !*preset->junit;
    /* A path that leaves the tree is refused, as it would lead beside the temporary shadow tree. */
    if (junit && strncmp(junit, "../", 3) == 0)
        rc = error_set(GPUGATE_EINVAL,
                       "the preset's outputJUnitFile leaves the build tree by '../'; start it "
                       "with ${sourceDir}");
    json_decref(presets);
    return rc;
}
