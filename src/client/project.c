#include "client/project.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "util/environment.h"

#define LINE_MAX_BYTES 1024

static char *trimmed(char *text)
{
    text += strspn(text, " \t");
    text[strcspn(text, "\r\n")] = '\0';
    return text;
}

/* "https://token@host/a/b.git" and "git@host:a/b" are both "host/a/b", and no secret is kept. */
static void normalize(char *url, char *name)
{
    char *scheme_end = strstr(url, "://");

    if (scheme_end)
        url = scheme_end + 3;

    char *at = memrchr(url, '@', strcspn(url, "/"));

    if (at)
        url = at + 1;

    size_t length = strlen(url);
    char *colon = strchr(url, ':');

    if (colon && !scheme_end)
        *colon = '/';
    while (length && url[length - 1] == '/')
        length--;
    if (length > 4 && strncmp(url + length - 4, ".git", 4) == 0)
        length -= 4;
    snprintf(name, PROJECT_NAME_MAX, "%.*s", (int)length, url);
}

static bool read_origin(const char *git_folder, const char *config, char *name)
{
    char path[2 * PATH_MAX];
    char line[LINE_MAX_BYTES];
    bool in_origin = false;
    bool found = false;

    snprintf(path, sizeof path, "%s/%s", git_folder, config);

    FILE *file = fopen(path, "re");

    while (file && !found && fgets(line, sizeof line, file)) {
        char *text = trimmed(line);

        if (*text == '[')
            in_origin = strcmp(text, "[remote \"origin\"]") == 0;
        found = in_origin && strncmp(text, "url", 3) == 0 && strchr(text, '=');
        if (found)
            normalize(trimmed(strchr(text, '=') + 1), name);
    }
    if (file)
        fclose(file);
    return found;
}

/* In a work tree or a submodule, .git is a file that names the real folder. */
static bool read_checkout(const char *folder, char *name)
{
    char git[PATH_MAX + LINE_MAX_BYTES];
    char line[LINE_MAX_BYTES];

    snprintf(git, sizeof git, "%s/.git", folder);

    FILE *file = fopen(git, "re");

    if (!file)
        return false;
    if (fgets(line, sizeof line, file) && strncmp(line, "gitdir:", 7) == 0) {
        const char *target = trimmed(line + 7);

        snprintf(git, sizeof git, "%s/%s", *target == '/' ? "" : folder, target);
    }
    fclose(file);
    return read_origin(git, "config", name) || read_origin(git, "../../config", name);
}

void project_name(char name[PROJECT_NAME_MAX])
{
    const char *named = environment_text(ENV_PROJECT);
    char folder[PATH_MAX];

    snprintf(name, PROJECT_NAME_MAX, "%s", named ? named : "default");
    if (named || !getcwd(folder, sizeof folder))
        return;
    for (char *slash; !read_checkout(folder, name) && (slash = strrchr(folder, '/'));)
        *slash = '\0';
}
