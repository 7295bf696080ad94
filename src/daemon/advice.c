#include "daemon/advice.h"

#include <inttypes.h>

#include "util/text.h"
#include "util/xalloc.h"
#include "wire/names.h"

#define NAMES_END_BYTES 900 /* a client keeps 1024 bytes of advice */
#define NAME_SHOWN_BYTES 200

static void write_capacity(FILE *out, struct pool_view vram)
{
    fprintf(out, "has %s", size_text(vram.spec.total_bytes).text);
    if (vram.has_foreign_use)
        fprintf(out, ", of which programs outside gpugate use %s",
                size_text(vram.foreign_bytes).text);
}

/* Vulkan lets a program ask the wrong heap, and a small one fails while VRAM stands empty. */
static void write_heaps(FILE *out, const struct daemon *daemon,
                        const struct core_verdict_info *info)
{
    const struct core *core = daemon->core;
    struct gpu_view gpu = view_gpu(core, info->gpu);
    struct core_pool_spec vram = view_pool(core, gpu.pool).spec;
    int64_t room_bytes = vram.total_bytes - info->fullest_bytes[GPUGATE_HEAP_VRAM];
    bool had_room = room_bytes > 2 * vram.headroom_bytes;

    fprintf(out, "it ran out of memory on GPU %s, in an allocation that the gate did not see",
            daemon_gpu(daemon, info->gpu)->id);
    if (had_room)
        fprintf(out, ", while VRAM had room for %s", size_text(room_bytes).text);
    for (int heap = 0; heap < CORE_HEAPS; heap++)
        if (gpu.heaps[heap] >= 0)
            fprintf(out, "%s %s %s of %s", heap ? "," : ". Highest use:", heap_names[heap],
                    size_text(info->fullest_bytes[heap]).text,
                    size_text(view_pool(core, gpu.heaps[heap]).spec.total_bytes).text);
    if (had_room && gpu.heaps[GPUGATE_HEAP_VISIBLE] >= 0)
        fprintf(out, ". Check which heap it asks for, and for how much");
    else
        fprintf(out, ". Make it smaller, or use a larger GPU");
}

/* The attempt may have passed or skipped, by doing less than it would have done alone. */
static void write_shortage(FILE *out, const struct daemon *daemon,
                           const struct core_verdict_info *info)
{
    const char *gpu = daemon_gpu(daemon, info->gpu)->id;

    if (info->verdict == GPUGATE_VERDICT_CROWDED_OUT)
        fprintf(out, "it ran out of memory ");
    else
        fprintf(out, "its outcome may not be the one that it has alone: it was short of memory ");
    switch (info->cause) {
    case CAUSE_CROWD:
        fprintf(out,
                "while other tasks held some on GPU %s. Declare its need with --vram, or let it be "
                "rerun",
                gpu);
        break;
    case CAUSE_FLOORS:
        fprintf(out,
                "beside what other processes keep between their tasks on GPU %s. Declare its need, "
                "which then waits for them",
                gpu);
        break;
    case CAUSE_OWN_FLOOR:
        fprintf(out,
                "beside what earlier tests left in its process on GPU %s. Only a test that can be "
                "rerun, under pytest -n 1 or more, gets a fresh process",
                gpu);
        break;
    case CAUSE_SMALL_GPU:
        fprintf(out,
                "on GPU %s, which is not the largest. Declare its need with --vram, or let it be "
                "rerun",
                gpu);
        break;
    case CAUSE_DEADLOCK:
        fprintf(out,
                "on GPU %s, where it and other tasks had outgrown their history and waited for "
                "each other. None could be rerun, which --rerun allows. The history is corrected",
                gpu);
        break;
    default:
        fprintf(out, "on GPU %s, which ", gpu);
        write_capacity(out, daemon_vram(daemon, info->gpu));
        fprintf(out, ". Declare its need with --vram, which waits for them");
    }
}

static void write_memory_advice(FILE *out, const struct daemon *daemon,
                                const struct core_verdict_info *info)
{
    struct pool_view vram = daemon_vram(daemon, info->gpu);
    const char *gpu = daemon_gpu(daemon, info->gpu)->id;

    switch (info->cause) {
    case CAUSE_NEED:
        fprintf(out, "it needs at least %s beside its context, and GPU %s ",
                size_text(info->need_bytes).text, gpu);
        write_capacity(out, vram);
        fprintf(out, ". No other task was in its way: make it smaller, or use a larger GPU");
        break;
    case CAUSE_LIMIT:
        fprintf(out, "it went past its limit of %s. Look for a leak, or raise --limit",
                size_text(info->limit_bytes).text);
        break;
    case CAUSE_OWN_PROCESSES:
        fprintf(
            out,
            "several processes ran out of memory together on GPU %s, as one task. If they are "
            "separate tests, gpugate cannot follow their runner. It takes for one task all that a "
            "user of the GPU starts, and all of a command with --vram, --name or --rerun",
            gpu);
        break;
    case CAUSE_UNTRACKED_NEED:
        write_heaps(out, daemon, info);
        break;
    default:
        write_shortage(out, daemon, info);
    }
}

/* The latest come first, as they were there when the attempt failed. */
static void write_company(FILE *out, const struct core_company *company)
{
    int64_t left = company->count;

    if (!company->count && !company->of_other_users)
        fprintf(out, " with no other task beside it, so it is flaky or depends on an earlier test");
    for (int shown = 0; left && shown < CORE_COMPANY_NAMED; shown++, left--) {
        char *name = text_printable(company->names[(left - 1) % CORE_COMPANY_NAMED]);
        bool fits = ftell(out) + (long)strnlen(name, NAME_SHOWN_BYTES) < NAMES_END_BYTES;

        if (fits)
            fprintf(out, "%s %.*s", shown ? "," : " beside", NAME_SHOWN_BYTES, name);
        free(name);
        if (!fits)
            break;
    }
    if (left)
        fprintf(out, " and %" PRId64 " more", left);
    if (company->of_other_users)
        fprintf(out, " %s %" PRId64 " of other users' tasks", company->count ? "and" : "beside",
                company->of_other_users);
}

static void write_advice(FILE *out, const struct daemon *daemon,
                         const struct core_verdict_info *info)
{
    const struct gpu *gpu = daemon_gpu(daemon, info->gpu);

    switch (info->cause) {
    case CAUSE_EXPIRED:
        fprintf(out,
                "its wait for GPU %s ran out, so its allocation failed. See what holds the GPU in "
                "`gpugate status`, or raise --max-wait",
                gpu->id);
        break;
    case CAUSE_DEADLINE:
        fprintf(out,
                "a deadline of its own passed, and it had been queued for GPU %s in mid-run. "
                "Declare its need with --vram, or let it be rerun",
                gpu->id);
        break;
    case CAUSE_QUARANTINE:
        fprintf(
            out,
            "GPU %s is quarantined, and it could not go to another. Only jobs, tests that have a "
            "process of their own, and pytest's workers (-n) can; see `gpugate status`",
            gpu->id);
        break;
    case CAUSE_FAULT:
        fprintf(out,
                "a kernel faulted on GPU %s, which more memory or a rerun would not cure. Run it "
                "with %s=%s to find the launch",
                gpu->id, gpu->amd ? "AMD_SERIALIZE_KERNEL" : "CUDA_LAUNCH_BLOCKING",
                gpu->amd ? "3" : "1");
        break;
    case CAUSE_EARLIER_FAULT:
        fprintf(out, "an earlier test's fault has spoiled this process's context. With -n 1 or "
                     "more, the process would have been replaced");
        break;
    case CAUSE_RESET:
        fprintf(out,
                "GPU %s hung or was reset while no other task was on it. Look for a kernel that "
                "never ends, and at dmesg",
                gpu->id);
        break;
    case CAUSE_SHARED_RESET:
        fprintf(out,
                "GPU %s hung or was reset, perhaps by another task on it. Let it be rerun, which "
                "tells whose fault it was",
                gpu->id);
        break;
    case CAUSE_RERUN:
        fprintf(out, "it ran more than once, and the side effects of a discarded attempt remain. "
                     "If those made it fail, forbid reruns with --no-rerun, for ctest with "
                     "--gpugate-no-rerun, or for pytest with the marker's rerun=False");
        break;
    case CAUSE_PASSED_ALONE:
        fprintf(out, "only when it was retried alone. It had failed");
        if (info->company)
            write_company(out, info->company);
        break;
    case CAUSE_FAILED_ALONE:
        fprintf(out, "also when it was retried alone");
        break;
    case CAUSE_SKIPPED_ALONE:
        fprintf(out, "it skipped when it was retried alone, so its failure stands");
        break;
    case CAUSE_KERNEL:
        fprintf(out, "a kernel needs more shared memory (LDS) or registers than the GPU gives one "
                     "workgroup. More VRAM will not help: use smaller tiles or fewer stages");
        break;
    case CAUSE_TARGET:
        fprintf(out, "it has no code for GPU %s (%s), whose architecture is %s. Compile for that",
                gpu->id, gpu->model, *gpu->architecture ? gpu->architecture : "not known");
        break;
    default:
        write_memory_advice(out, daemon, info);
    }
}

char *advice_for(const struct daemon *daemon, const struct core_verdict_info *info)
{
    char *text = NULL;
    size_t length;

    if (info->cause == CAUSE_NONE)
        return NULL;

    FILE *out = open_memstream(&text, &length);

    xalloc_check(out);
    core_refresh(daemon->core);
    write_advice(out, daemon, info);
    xalloc_check(fclose(out) == 0);
    return text;
}
