#include "sim/compiler.h"

#include <stdlib.h>
#include <string.h>

#include "core/view.h"
#include "util/hash.h"
#include "util/xalloc.h"

#define NEVER INT64_MAX

struct model_kernel {
    int64_t compile_ms;
    int64_t cached_ms; /* NEVER until a compile has begun */
};

struct model_compile_worker {
    struct core_client *client;
    int64_t wake_ms;
    bool has_compiled;
};

static struct model_kernel *find(struct model_compiler *compiler, const char *recipe)
{
    uint64_t key = hash_bytes(recipe, strlen(recipe));
    struct model_kernel *kernel = map_get(&compiler->kernels, key);

    if (!kernel) {
        kernel = xcalloc(1, sizeof *kernel);
        kernel->cached_ms = NEVER;
        xalloc_check(map_put(&compiler->kernels, key, kernel));
    }
    return kernel;
}

void compiler_open(struct model_compiler *compiler, struct core *core, const struct trace *trace,
                   int worker_count, uint64_t run)
{
    *compiler = (struct model_compiler){.core = core};
    for (size_t i = 0; i < trace->count; i++) {
        const struct core_kernel_list *list = &trace->records[i].kernels;

        for (size_t k = 0; k < list->count; k++) {
            struct model_kernel *kernel = find(compiler, list->items[k].recipe);
            int64_t longer_ms = max64(0, list->items[k].compile_ms - kernel->compile_ms);

            kernel->compile_ms += longer_ms;
            compiler->total_ms += longer_ms;
        }
    }
    compiler->worker_count = compiler->kernels.count ? worker_count : 0;
    compiler->workers = xcalloc((size_t)compiler->worker_count + 1, sizeof *compiler->workers);
    for (int i = 0; i < compiler->worker_count; i++) {
        struct model_compile_worker *worker = &compiler->workers[i];

        worker->client = core_client_open(core, worker);
        core_client_join(core, worker->client,
                         &(struct core_identity){.run = run, .flags = WIRE_LANE_OBSERVER});
    }
}

void compiler_close(struct model_compiler *compiler)
{
    for (int i = 0; i < compiler->worker_count; i++)
        core_client_close(compiler->core, compiler->workers[i].client);
    free(compiler->workers);
    map_clear(&compiler->kernels, free);
}

static void tell(const struct model_compiler *compiler, struct core_client *client,
                 enum wire_kernel_event kind, const char *recipe)
{
    if (compiler->worker_count)
        core_kernel_event(compiler->core, client,
                          &(struct core_kernel_event){kind, recipe, .is_recipe = true});
}

/* The kernels that a test needs at one time are a tuning's. */
static void announce(struct model_compiler *compiler, struct core_client *client,
                     const struct core_kernel_list *kernels, struct kernel_cursor *cursor)
{
    size_t end = cursor->next;

    while (end < kernels->count && kernels->items[end].at_ms == kernels->items[cursor->next].at_ms)
        end++;
    cursor->announced = end;
    while (--end > cursor->next)
        tell(compiler, client, WIRE_KERNEL_WANTED, kernels->items[end].recipe);
}

/* With no compile workers there are no locks either, so two tests may compile the same kernel. */
static int64_t begin_kernel(struct model_compiler *compiler, struct core_client *client,
                            const char *recipe, struct kernel_cursor *cursor)
{
    struct model_kernel *kernel = find(compiler, recipe);
    int64_t now_ms = view_now_ms(compiler->core);

    cursor->has_begun = true;
    cursor->compiles =
        kernel->cached_ms > now_ms && (kernel->cached_ms == NEVER || !compiler->worker_count);
    if (cursor->compiles) {
        kernel->cached_ms = min64(kernel->cached_ms, now_ms + kernel->compile_ms);
        tell(compiler, client, WIRE_KERNEL_BEGUN, recipe);
        return now_ms + kernel->compile_ms;
    }
    if (kernel->cached_ms > now_ms)
        tell(compiler, client, WIRE_KERNEL_AWAITED, recipe);
    return kernel->cached_ms;
}

int64_t compiler_serve_test(struct model_compiler *compiler, struct core_client *client,
                            const struct core_kernel_list *kernels, int64_t clock_ms,
                            struct kernel_cursor *cursor)
{
    int64_t now_ms = view_now_ms(compiler->core);

    for (; cursor->next < kernels->count && kernels->items[cursor->next].at_ms <= clock_ms;
         cursor->next++) {
        const char *recipe = kernels->items[cursor->next].recipe;

        if (cursor->next == cursor->announced)
            announce(compiler, client, kernels, cursor);

        int64_t done_ms =
            cursor->has_begun ? now_ms : begin_kernel(compiler, client, recipe, cursor);

        if (done_ms > now_ms)
            return done_ms;
        tell(compiler, client, cursor->compiles ? WIRE_KERNEL_COMPILED : WIRE_KERNEL_FOUND, recipe);
        cursor->has_begun = false;
    }
    return now_ms;
}

void compiler_take_decision(struct model_compiler *compiler, const struct core_decision *decision)
{
    struct client_view client = view_client(decision->client);
    struct model_compile_worker *worker = client.user_data;

    if (decision->answer != WIRE_COMPILE)
        return;

    struct model_kernel *kernel = find(compiler, client.kernel);

    worker->has_compiled = kernel->cached_ms == NEVER;
    if (worker->has_compiled)
        kernel->cached_ms = view_now_ms(compiler->core) + kernel->compile_ms;
    worker->wake_ms = max64(kernel->cached_ms, view_now_ms(compiler->core));
}

void compiler_wake(struct model_compiler *compiler)
{
    for (int i = 0; i < compiler->worker_count; i++) {
        struct model_compile_worker *worker = &compiler->workers[i];

        if (worker->wake_ms > view_now_ms(compiler->core))
            continue;
        worker->wake_ms = NEVER;
        core_next_kernel(compiler->core, worker->client,
                         &(struct core_compiler_spec){.has_compiled = worker->has_compiled});
    }
}

int64_t compiler_next_wake_ms(const struct model_compiler *compiler)
{
    int64_t next_ms = NEVER;

    for (int i = 0; i < compiler->worker_count; i++)
        next_ms = min64(next_ms, compiler->workers[i].wake_ms);
    return next_ms;
}
