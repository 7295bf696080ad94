#include "slurm/node.h"

#include <unistd.h>

#include "client/address.h"
#include "config/host.h"
#include "supervise/child_env.h"
#include "util/environment.h"
#include "util/error.h"
#include "util/files.h"
#include "util/visible_devices.h"

/* TMPDIR is used only if it is local: it may be the submitting host's, or shared scratch. */
static char *make_local_folder(void)
{
    const char *const parents[] = {files_temporary_parent(), "/tmp", "/dev/shm"};
    char *folder = NULL;

    error_describe("this node has no local folder for temporary files; set TMPDIR to one");
    for (size_t i = 0; !folder && i < COUNT_OF(parents); i++)
        if (!files_are_remote(parents[i]))
            folder = files_make_folder(parents[i], "gpugate-node-");
    return folder;
}

/* A job that Slurm gave no GPU has them all hidden. Without cgroups, Slurm leaves them visible. */
static void keep_to_allocation(const struct spool *spool)
{
    if (spool->slurm_has_gpus && !environment_text("SLURM_JOB_GPUS") &&
        !environment_text("SLURM_GPUS_ON_NODE") && !environment_text(ENV_CUDA_VISIBLE) &&
        !environment_text(ENV_ROCR_VISIBLE))
        child_env_hide_gpus();
    if (!environment_text("PYTEST_XDIST_AUTO_NUM_WORKERS"))
        child_env_put_number("PYTEST_XDIST_AUTO_NUM_WORKERS", (uint64_t)host_cpu_count(""));
}

int node_enter(struct node *node, const struct spool *spool)
{
    struct address address = {.private = true};

    if (!(node->state_folder = make_local_folder()))
        return GPUGATE_ESYSTEM;
    /* A node's shared daemon is preferred, because only it knows all the jobs that share a GPU. */
    if ((environment_text(ENV_SOCKET) || access(ADDRESS_SYSTEM_FOLDER, F_OK) == 0) &&
        address_find(&address) == 0 && !address.private)
        setenv(ENV_SOCKET, address.path, 1);
    node->has_own_daemon = address.private;
    setenv(ENV_STATE_DIR, node->state_folder, 1);
    setenv(ENV_PROJECT, spool->project, 1);
    keep_to_allocation(spool);
    return 0;
}

/*
 * Unsets the variables that repeat ROCR_VISIBLE_DEVICES. Unless gres.conf names the vendor, Slurm
 * puts the same numbers in each. HIP applies them in turn, and a list of only GPU 1 has no GPU 1.
 */
void node_adapt_to_amd(void)
{
    static const char *const inner[] = {ENV_CUDA_VISIBLE, ENV_GPU_ORDINAL};
    const char *outer = environment_text(ENV_ROCR_VISIBLE);

    for (size_t i = 0; outer && i < COUNT_OF(inner); i++) {
        const char *value = environment_text(inner[i]);

        if (value && strcmp(value, outer) == 0)
            unsetenv(inner[i]);
    }
}
