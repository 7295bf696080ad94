#include "ctest/shadow_tree.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/environment.h"
#include "util/error.h"
#include "util/files.h"
#include "util/xalloc.h"

#define TEST_FILE "CTestTestfile.cmake"
#define CUSTOM_FILE "CTestCustom.cmake"
#define HOOK_FROM_PROGRAM "/../lib/cmake/gpugate/gpugate-ctest.cmake"

static const char test_script[] = "include(\"${_gpugate_hook}\")\n"
                                  "subdirs(\"${_gpugate_root}\")\n"
                                  "subdirs(\"${_gpugate_tree}\")\n";

/*
 * This script replaces the shadow tree by a link to the real one. ctest returns from a subdirectory
 * by the shadow's path, so every relative path that it uses afterwards leads to the real tree.
 */
static const char swap_script[] =
    "file(RENAME \"${_gpugate_root}/tree\" \"${_gpugate_root}/used\")\n"
    "file(CREATE_LINK \"${_gpugate_tree}\" \"${_gpugate_root}/tree\" SYMBOLIC)\n";

/* CTEST_CUSTOM_PRE_TEST's commands are sent to the real tree, because they run before the swap. */
static const char custom_script[] =
    "foreach(_gpugate_suffix cmake ctest)\n"
    "  if(EXISTS \"${_gpugate_tree}/CTestCustom.${_gpugate_suffix}\")\n"
    "    include(\"${_gpugate_tree}/CTestCustom.${_gpugate_suffix}\")\n"
    "    break()\n"
    "  endif()\n"
    "endforeach()\n"
    "list(TRANSFORM CTEST_CUSTOM_PRE_TEST REPLACE \"^.+$\"\n"
    "  \"env -C \\\"${_gpugate_root}/real\\\" \\\\0\")\n";

int shadow_tree_open(struct shadow_tree *shadow)
{
    /* TMPDIR may lie inside the project, and pytest would follow the links of a visible folder. */
    char *root = files_make_folder(files_temporary_parent(), ".gpugate-ctest-");

    if (!root)
        return GPUGATE_ESYSTEM;
    *shadow = (struct shadow_tree){root, xformat("%s/tree", root), xformat("%s/notes", root)};
    return 0;
}

void shadow_tree_close(struct shadow_tree *shadow)
{
    files_remove_tree(shadow->root);
    free(shadow->root);
    free(shadow->folder);
    free(shadow->notes);
}

static int link_entry(const char *folder, const char *name, const char *tree, const char *entry)
{
    return files_link(path_format("%s/%s", folder, name).text,
                      path_format("%s/%s", tree, entry).text);
}

static int link_entries(const char *folder, const char *tree)
{
    DIR *entries = opendir(tree);
    int rc = 0;

    if (!entries)
        return error_system("cannot read %s", tree);
    for (const struct dirent *entry; rc == 0 && (entry = readdir(entries));) {
        const char *name = entry->d_name;

        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && strcmp(name, TEST_FILE) != 0 &&
            strcmp(name, CUSTOM_FILE) != 0)
            rc = link_entry(folder, name, tree, name);
    }
    closedir(entries);
    return rc;
}

static int make_folder(const char *parent, const char *name)
{
    struct path path = path_format("%s/%s", parent, name);

    if (mkdir(path.text, 0777) < 0 && errno != EEXIST)
        return error_system("cannot make %s", path.text);
    return 0;
}

static void write_setting(FILE *out, const char *verb, const char *name, const char *value)
{
    fprintf(out, "%s_gpugate_%s \"", verb, name);
    for (; *value; value++)
        fprintf(out, "%s%c", strchr("\\\"$", *value) ? "\\" : "", *value);
    fputs("\")\n", out);
}

static int write_script(const char *folder, const char *name, const char *settings,
                        const char *script)
{
    struct path path = path_format("%s/%s", folder, name);
    FILE *file = fopen(path.text, "wxe");
    bool written = file && fprintf(file, "%s%s", settings, script) > 0;

    return file && fclose(file) == 0 && written ? 0 : error_system("cannot write %s", path.text);
}

static struct path find_hook(void)
{
    const char *program = environment_text(ENV_PROGRAM);
    const char *slash = program ? strrchr(program, '/') : NULL;

    return path_format("%.*s" HOOK_FROM_PROGRAM, slash ? (int)(slash - program) : 0,
                       slash ? program : "");
}

static void write_preset(FILE *out, const struct preset *preset)
{
    if (!preset->known)
        fputs("set(_gpugate_preset_timeout unknown)\n", out);
    else if (preset->timeout_seconds > 0)
        fprintf(out, "set(_gpugate_preset_timeout %" PRId64 ")\n", preset->timeout_seconds);
    if (preset->tries)
        fprintf(out, "set(_gpugate_tries %" PRId64 ")\n", preset->tries);
}

static char *settings_text(const struct shadow_tree *shadow, const char *tree, const char *hook,
                           const struct argv *options, const struct preset *preset)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    xalloc_check(out);
    fputs("cmake_policy(PUSH)\ncmake_policy(SET CMP0053 NEW)\n", out);
    write_setting(out, "set(", "enclosed", "TRUE");
    write_setting(out, "set(", "hook", hook);
    write_setting(out, "set(", "root", shadow->root);
    write_setting(out, "set(", "notes", shadow->notes);
    write_setting(out, "set(", "tree", tree);
    for (size_t i = 0; i < options->count; i++)
        write_setting(out, "list(APPEND ", "options", options->items[i]);
    if (preset)
        write_preset(out, preset);
    fputs("cmake_policy(POP)\n", out);
    xalloc_check(fclose(out) == 0);
    return text;
}

int shadow_tree_fill(const struct shadow_tree *shadow, const char *tree, const struct argv *options,
                     const struct preset *preset)
{
    struct path hook = find_hook();
    char *settings = settings_text(shadow, tree, hook.text, options, preset);
    int rc =
        access(hook.text, R_OK) == 0 ? 0 : error_system("gpugate is incomplete: %s", hook.text);

    /* Testing/ is made before the links, so that ctest's logs go to the real tree. */
    if (rc == 0 && (rc = make_folder(tree, "Testing")) == 0 &&
        (rc = make_folder(shadow->root, "tree")) == 0 &&
        (rc = link_entries(shadow->folder, tree)) == 0 &&
        (rc = link_entry(shadow->root, "real", tree, "")) == 0 &&
        (rc = write_script(shadow->folder, CUSTOM_FILE, settings, custom_script)) == 0 &&
        (rc = write_script(shadow->folder, TEST_FILE, settings, test_script)) == 0)
        rc = write_script(shadow->root, TEST_FILE, "", swap_script);
    free(settings);
    return rc;
}
