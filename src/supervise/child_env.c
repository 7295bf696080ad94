#include "supervise/child_env.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/descriptors.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/files.h"
#include "util/visible_devices.h"
#include "util/xalloc.h"

#define GATE_FILE "libgpugate-preload.so"

/* tox hands on only the variables that it is told to. Each of its config formats has a prefix. */
static const char *const tox_sections[] = {"testenv", "env_run_base", "tool.tox.env_run_base"};

/* Puts `item` at the front of a list, unless an outer `gpugate run` has added it. */
static void prepend(const char *name, const char *item, char separator)
{
    const char *list = environment_text(name);

    if (list && strstr(list, item))
        return;

    char *joined = list ? xformat("%s%c%s", item, separator, list) : xstrdup(item);

    setenv(name, joined, 1);
    free(joined);
}

static bool has_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* A variable that lacks the prefix is listed, so that it is restored with those that have it. */
static void set_own(const char *name, const char *value)
{
    setenv(name, value, 1);
    if (!has_prefix(name, "GPUGATE_"))
        prepend(ENV_ALSO_SET, name, ':');
}

/* A shard is left out, or a suite inside a test would take it. */
static bool is_own(const char *entry)
{
    size_t length = strcspn(entry, "=");

    for (const char *name = getenv(ENV_ALSO_SET); name; name = strchr(name, ':')) {
        name += *name == ':';
        if (strcspn(name, ":") == length && strncmp(name, entry, length) == 0)
            return true;
    }
    return has_prefix(entry, "GPUGATE_") && !has_prefix(entry, ENV_SHARD);
}

void child_env_publish(void)
{
    static int fd = -1;

    if (fd >= 0)
        close(fd);
    fd = memfd_create(ENV_FILE_NAME, MFD_CLOEXEC);
    for (char **entry = environ; fd >= 0 && *entry; entry++)
        if (is_own(*entry))
            descriptors_write(fd, *entry, strlen(*entry) + 1);
}

void child_env_put_number(const char *name, uint64_t number)
{
    char digits[24];

    snprintf(digits, sizeof digits, "%" PRIu64, number);
    setenv(name, digits, 1);
}

void child_env_put_options(const struct task_options *options)
{
    if (options->max_wait_ms)
        child_env_put_number(ENV_MAX_WAIT_MS, (uint64_t)options->max_wait_ms);
    if (options->limit)
        setenv(ENV_LIMIT, options->limit, 1);
    if (options->exclusive_marker)
        setenv(ENV_EXCLUSIVE_MARKER, options->exclusive_marker, 1);
    if (options->pause_cpu)
        setenv(ENV_PAUSE_CPU, "1", 1);
    if (options->no_rerun)
        setenv(ENV_NO_RERUN, "1", 1);
    if (options->retry_alone)
        setenv(ENV_RETRY_ALONE, "1", 1);
    if (options->no_fork)
        setenv(ENV_NO_FORK, "1", 1);
    if (options->no_compile_ahead)
        setenv(ENV_NO_COMPILE_AHEAD, "1", 1);
}

void child_env_apply(char *lines, struct child_env_undo *undo)
{
    for (char *rest = lines, *value; (value = strsep(&rest, "\n"));) {
        const char *name = strsep(&value, "=");

        if (!value)
            continue;
        if (undo && undo->count < COUNT_OF(undo->rows)) {
            snprintf(undo->rows[undo->count].name, sizeof undo->rows[0].name, "%s", name);
            undo->rows[undo->count++].value = getenv(name); /* glibc never frees a value */
        }
        set_own(name, value);
    }
    free(lines);
}

void child_env_revert(struct child_env_undo *undo)
{
    for (; undo->count; undo->count--) {
        const char *name = undo->rows[undo->count - 1].name;
        const char *value = undo->rows[undo->count - 1].value;

        if (value)
            setenv(name, value, 1);
        else
            unsetenv(name);
    }
}

/* HIP's variable gets -1, because HIP treats an empty value as unset. */
void child_env_hide_gpus(void)
{
    setenv(ENV_ROCR_VISIBLE, "", 1);
    setenv(ENV_HIP_VISIBLE, "-1", 1);
    setenv(ENV_CUDA_VISIBLE, "", 1);
}

static void make_absolute(const char *name)
{
    const char *path = environment_text(name);
    char *absolute = path ? files_absolute(path) : NULL;

    if (absolute)
        setenv(name, absolute, 1);
    free(absolute);
}

void child_env_prepare_client(void)
{
    char *program = realpath("/proc/self/exe", NULL);

    if (program)
        setenv(ENV_PROGRAM, program, 1);
    free(program);
    make_absolute(ENV_SOCKET);
    make_absolute(ENV_STATE_DIR);
    make_absolute(ENV_CONFIG);
}

/* A build tree and an installation have the same layout, and either can be moved. */
static struct path library_folder(void)
{
    const char *program = environment_text(ENV_PROGRAM);
    struct path prefix = path_format("%s", program ? program : "");

    for (int i = 0; i < 2 && strrchr(prefix.text, '/'); i++)
        *strrchr(prefix.text, '/') = '\0';
    return path_format("%s/lib", prefix.text);
}

static int preload(const char *folder)
{
    struct path gate = path_format("%s/gpugate/" GATE_FILE, folder);

    /* An outer run that has named the library has already checked that the gate loads. */
    if (!environment_text(ENV_LIBRARY) && !dlopen(gate.text, RTLD_NOW | RTLD_LOCAL))
        return error_set(GPUGATE_ESYSTEM, "the gate does not load: %s; build or install it again",
                         dlerror());
    if (strchr(gate.text, ':'))
        return error_set(GPUGATE_EINVAL,
                         "the loader cannot preload %s; move gpugate to a path with no colon",
                         gate.text);
    if (strchr(gate.text, ' ')) { /* a space separates entries in LD_PRELOAD */
        *strrchr(gate.text, '/') = '\0';
        prepend("LD_LIBRARY_PATH", gate.text, ':');
        prepend("LD_PRELOAD", GATE_FILE, ':');
    } else {
        prepend("LD_PRELOAD", gate.text, ':');
    }
    return 0;
}

static void pass_through_tox(void)
{
    for (size_t i = 0; i < COUNT_OF(tox_sections); i++) {
        char *override = xformat("%s.pass_env+=LD_PRELOAD,GPUGATE_*,ASAN_OPTIONS,"
                                 "XLA_PYTHON_CLIENT_PREALLOCATE,TF_FORCE_GPU_ALLOW_GROWTH",
                                 tox_sections[i]);

        prepend("TOX_OVERRIDE", override, ';');
        free(override);
    }
}

/*
 * The plugin comes with an entry point, and not through PYTEST_PLUGINS: where that variable
 * outlives PYTHONPATH, pytest stops with an ImportError.
 */
void child_env_add_plugin(void)
{
    struct path plugin = path_format("%s/gpugate/python", library_folder().text);

    setenv(ENV_PLUGIN_DIR, plugin.text, 1);
    prepend("PYTHONPATH", plugin.text, ':');
    if (environment_text("PYTEST_DISABLE_PLUGIN_AUTOLOAD"))
        prepend("PYTEST_PLUGINS", "pytest_gpugate", ',');
    pass_through_tox();
}

int child_env_add_gate(void)
{
    struct path folder = library_folder();
    int rc = preload(folder.text);

    if (rc == 0) {
        setenv(ENV_LIBRARY, path_format("%s/libgpugate.so.0", folder.text).text, 1);
        child_env_add_plugin();
        /* AddressSanitizer aborts a program in which it is not the first library. */
        prepend("ASAN_OPTIONS", "verify_asan_link_order=0", ':');
        /* At its first use, JAX would take three quarters of the GPU, and TensorFlow all. */
        if (!getenv("XLA_PYTHON_CLIENT_PREALLOCATE"))
            set_own("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
        if (!getenv("TF_FORCE_GPU_ALLOW_GROWTH"))
            set_own("TF_FORCE_GPU_ALLOW_GROWTH", "true");
    }
    return rc;
}
