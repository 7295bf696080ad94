#include "store/kernel_list.h"

#include "util/json_get.h"
#include "util/text.h"
#include "util/xalloc.h"

json_t *kernel_list_json(const struct core_kernel_list *list)
{
    json_t *array = json_array();

    for (size_t i = 0; i < list->count; i++) {
        const struct core_kernel *kernel = &list->items[i];

        json_array_append_new(array,
                              json_pack("[IIo]", (json_int_t)kernel->at_ms,
                                        (json_int_t)kernel->compile_ms, text_json(kernel->recipe)));
    }
    return array;
}

struct core_kernel_list kernel_list_read(const json_t *array)
{
    struct core_kernel_list list = {0};
    int64_t at_ms = 0;
    size_t bytes = 0;

    JSON_EACH (i, entry, array) {
        const char *recipe = json_as_text(json_array_get(entry, 2));
        size_t length = strlen(recipe);

        if (!length || length > WIRE_RECIPE_MAX || list.count == CORE_KERNELS_MAX ||
            bytes + length > CORE_KERNELS_MAX_BYTES)
            continue;
        bytes += length;
        at_ms = clamp64(json_get_item(entry, 0), at_ms, INT32_MAX);
        list.items = xgrow(list.items, list.count, sizeof *list.items);
        list.items[list.count++] = (struct core_kernel){
            xstrdup(recipe), at_ms, clamp64(json_get_item(entry, 1), 0, INT32_MAX)};
    }
    return list;
}
