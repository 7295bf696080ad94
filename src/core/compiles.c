/*
 * Kernels, as tests come to them and as compile workers take them.
 *
 * Nothing waits for the core here. A test finds its kernel in the compiler's cache or compiles it,
 * whatever the core believes, so a wrong belief only costs time.
 */
#include "core/compiles.h"

#include <stdlib.h>

#include "core/answer.h"
#include "core/core.h"
#include "core/ledger/kernels.h"
#include "core/ledger/lane.h"
#include "core/policy/compile_order.h"
#include "util/xalloc.h"

#define HANDOUTS_MAX 2 /* a worker may have died with its parent, or of this very kernel */

static void add_use(struct usage *usage, struct kernel *kernel)
{
    for (size_t i = 0; i < usage->kernel_count; i++)
        if (usage->kernels[i].kernel == kernel)
            return;
    if (usage->kernel_count == CORE_KERNELS_MAX)
        return;
    usage->kernels = xgrow(usage->kernels, usage->kernel_count, sizeof *usage->kernels);
    usage->kernels[usage->kernel_count++] = (struct kernel_use){kernel, usage->running_ms};
}

static void remove_use(struct usage *usage, const struct kernel *kernel)
{
    size_t kept = 0;

    for (size_t i = 0; i < usage->kernel_count; i++)
        if (usage->kernels[i].kernel != kernel)
            usage->kernels[kept++] = usage->kernels[i];
    usage->kernel_count = kept;
}

/* A test may find the kernel before its compile worker has reported, so either can come last. */
static void count_if_used(struct core_run *run, struct kernel *kernel)
{
    if (!kernel->was_made_ahead || !kernel->was_found || kernel->is_counted)
        return;
    kernel->is_counted = true;
    for (; run; run = run->outer)
        run->stats.work.used_count++;
}

static void follow_event(struct core *core, struct core_lane *lane, struct kernel *kernel,
                         const struct core_kernel_event *event)
{
    switch (event->kind) {
    case WIRE_KERNEL_WANTED:
        kernel->held_bytes = max64(kernel->held_bytes, lane->task.usage.held_bytes);
        kernel->audience = kernel->is_recipe ? 0 : event->audience;
        kernels_want(&lane->run->kernels, kernel, kernel->is_recipe ? QUEUE_RUNNING : QUEUE_OWN);
        break;
    case WIRE_KERNEL_AWAITED:
    case WIRE_KERNEL_BEGUN:
        kernel_set_state(kernel, KERNEL_COMPILING);
        lane->task.compile.has_recipe = kernel->is_recipe;
        break;
    case WIRE_KERNEL_COMPILED:
        kernel_set_state(kernel, KERNEL_DONE);
        if (lane->task.compile.state == COMPILE_RUNNING)
            kernel->compile_ms = core->now_ms - lane->task.compile.since_ms;
        break;
    case WIRE_KERNEL_FAILED:
        kernel_set_state(kernel, KERNEL_DONE);
        break;
    case WIRE_KERNEL_FOUND:
        kernel_set_state(kernel, KERNEL_DONE);
        kernel->was_found = true;
        count_if_used(lane->run, kernel);
        break;
    }
}

void core_kernel_event(struct core *core, struct core_client *client,
                       const struct core_kernel_event *event)
{
    struct core_lane *lane = client->lane;
    struct task_compile *compile = &lane->task.compile;

    if (!lane_in_task(lane))
        return;

    struct kernel *kernel = kernels_get(&lane->run->kernels, event->name, event->is_recipe);

    compile->has_recipe = false;
    if (kernel)
        follow_event(core, lane, kernel, event);
    if (kernel && event->kind == WIRE_KERNEL_FAILED)
        remove_use(&lane->task.usage, kernel);
    else if (kernel && kernel->is_recipe)
        add_use(&lane->task.usage, kernel);
    compile->since_ms = core->now_ms;
    compile->state = COMPILE_NONE;
    if (event->kind == WIRE_KERNEL_AWAITED)
        compile->state = COMPILE_AWAITED;
    if (event->kind == WIRE_KERNEL_BEGUN)
        compile->state = COMPILE_RUNNING;
}

void compiles_want_plan(const struct core *core, struct core_run *run)
{
    size_t count = 0;
    struct test_group **groups =
        run->kernels.by_name.count ? compile_order_of_plan(run->plan, core->host.slot_count, &count)
                                   : NULL;

    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < groups[i]->kernel_count; k++)
            if (compile_order_is_critical(core, &run->kernels, groups[i]->kernels[k]))
                kernels_want(&run->kernels, groups[i]->kernels[k], QUEUE_AHEAD);
    for (size_t i = 0; i < count; i++)
        plan_want_kernels(&run->kernels, groups[i], QUEUE_AHEAD);
    free(groups);
}

void compiles_release(struct core_client *client)
{
    struct kernel *kernel = client->compiler.kernel;

    if (kernel && kernel->state == KERNEL_COMPILING) {
        kernel_set_state(kernel, kernel->handouts < HANDOUTS_MAX ? KERNEL_UNWANTED : KERNEL_DONE);
        kernels_want(&client->run->kernels, kernel, kernel->is_recipe ? QUEUE_RUNNING : QUEUE_OWN);
    }
    client->compiler = (struct compile_worker){0};
}

static void end_compile(const struct core *core, struct core_client *client, bool has_compiled)
{
    struct compile_worker *worker = &client->compiler;
    struct kernel *kernel = worker->kernel;

    kernel_set_state(kernel, KERNEL_DONE);
    worker->kernel = NULL;
    if (!has_compiled)
        return;
    worker->has_compiled = kernel->was_made_ahead = true;
    kernel->compile_ms = core->now_ms - worker->since_ms;
    for (struct core_run *run = client->run; run; run = run->outer) {
        run->stats.work.ahead_count++;
        run->stats.work.ahead_ms += kernel->compile_ms;
    }
    count_if_used(client->run, kernel);
}

void core_next_kernel(struct core *core, struct core_client *client,
                      const struct core_compiler_spec *spec)
{
    if (client->compiler.kernel)
        end_compile(core, client, spec->has_compiled);
    client->compiler.spec = *spec;
    client->compiler.waits = true;
}

static void answer_compiler(struct core *core, struct core_client *client, enum wire_answer answer)
{
    client->compiler.waits = false;
    client->compiler.since_ms = core->now_ms;
    answer_post(
        core, (struct core_decision){
                  .client = client, .id = client->compiler.spec.id, .answer = answer, .pool = -1});
}

static bool has_lanes(const struct core *core, const struct core_run *run)
{
    LIST_EACH (struct core_lane, lane, &core->lanes)
        if (lane->run == run)
            return true;
    return false;
}

void compiles_pass(struct core *core)
{
    if (!core_is_open(core))
        return;
    LIST_EACH (struct core_client, client, &core->observers)
        if (client->compiler.waits && !has_lanes(core, client->run))
            answer_compiler(core, client, WIRE_PLAN_DONE);
    for (struct core_client *client; (client = compile_order_choose(core));) {
        struct kernel *kernel = kernels_next(&client->run->kernels, client->compiler.spec.audience);

        kernel_set_state(kernel, KERNEL_COMPILING);
        kernel->handouts++;
        client->compiler.kernel = kernel;
        answer_compiler(core, client, WIRE_COMPILE);
    }
}
