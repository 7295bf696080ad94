/* Which cards each runtime sees, in what order, and what the variables have to do with it. */
#include "doctor/exam.h"
#include "probe/probe.h"
#include "util/must.h"

#define LIST_SIZE (DEVICES_MAX * (DEVICE_ID_SIZE + 8))

struct question {
    const struct stack *stack;
    bool unfiltered;
};

static json_t *list(const void *data)
{
    const struct question *question = data;
    struct probe_cards cards;

    if (question->unfiltered)
        probe_show_every_card();
    if (probe_list(question->stack->runtime, &cards) < 0)
        return NULL;

    json_t *ids = json_array();

    for (int i = 0; i < cards.count; i++)
        json_array_append_new(ids, json_string(cards.ids[i]));
    return json_pack("{so}", "ids", ids);
}

static json_t *ask(const struct exam *exam, const struct stack *stack, bool unfiltered)
{
    json_t *answer = errand_run(list, &(struct question){stack, unfiltered}, exam->patience_ms);
    json_t *ids = json_incref(json_object_get(answer, "ids"));

    json_decref(answer);
    return ids;
}

/* As "NAME=VALUE NAME=VALUE", or "". The caller frees it. */
static char *filters_in_force(const struct stack *stack)
{
    char *text = must_strdup("");

    for (const char *const *name = probe_filters; *name; name++) {
        const char *value = getenv(*name);

        if (!value || (stack == &stack_nvidia && strncmp(*name, "CUDA", 4) != 0))
            continue;

        char *longer = must_format("%s%s%s=%s", text, *text ? " " : "", *name, value);

        free(text);
        text = longer;
    }
    return text;
}

static const char *join(const json_t *ids, char text[LIST_SIZE])
{
    const json_t *id;
    int length = 0;
    size_t i;

    *text = '\0';
    json_array_foreach (ids, i, id)
        length += snprintf(text + length, (size_t)(LIST_SIZE - length), "%s%s as %zu",
                           i ? ", " : "", document_string(id), i);
    return text;
}

static bool lists(const json_t *ids, const char *wanted)
{
    const json_t *id;
    size_t i;

    json_array_foreach (ids, i, id)
        if (strcmp(document_string(id), wanted) == 0)
            return true;
    return false;
}

static void compare(struct exam *exam, const struct stack *stack, const json_t *all)
{
    const json_t *item;
    bool agrees = true;
    size_t i;

    json_array_foreach (all, i, item) {
        const json_t *card = exam_card_in(exam->cards, document_string(item));

        if (!card)
            exam_find(exam, LEVEL_WARNING,
                      "give it a size in the config's \"budgets\", or hide it with "
                      "*_VISIBLE_DEVICES",
                      "%s sees %s, which gpugate cannot read: allocations there are refused",
                      stack->title, document_string(item));
        agrees &= !card || document_number(card, "backend_index") == (int64_t)i;
    }
    json_array_foreach (exam->cards, i, item)
        if (exam_stack_of(item) == stack && !lists(all, document_text(item, "id")))
            exam_find(exam, LEVEL_NOTE,
                      "if you mean to use it, see the permissions below, and whether this "
                      "version supports it",
                      "%s does not see %s", stack->title, document_text(item, "id"));
    if (!agrees)
        exam_find(exam, LEVEL_NOTE,
                  "none is needed for gpugate, which goes by PCI address; in *_VISIBLE_DEVICES, "
                  "use the runtime's numbers",
                  "%s numbers the cards differently from %s", stack->title,
                  stack == &stack_amd ? "rocm-smi" : "nvidia-smi");
}

static void judge(struct exam *exam, const struct stack *stack, const json_t *all,
                  const json_t *visible, const char *filters)
{
    char text[LIST_SIZE];

    if (!json_array_size(all)) {
        exam_find(exam, LEVEL_FAILURE,
                  "see the permissions below; if they are in order, install a version that "
                  "supports the card and goes with the driver",
                  "%s sees no GPU", stack->title);
        return;
    }
    exam_find(exam, LEVEL_OK, NULL, "%s sees %s", stack->title, join(all, text));
    compare(exam, stack, all);
    if (!json_array_size(visible))
        exam_find(exam, LEVEL_FAILURE,
                  stack == &stack_amd ? "set just one of them, to numbers from the list above: "
                                        "HIP_ and CUDA_ count among what ROCR_ leaves"
                                      : "unset it, or set it to numbers from the list above",
                  "with %s, it sees no GPU", filters);
    else if (*filters)
        exam_find(exam, LEVEL_NOTE, "none if that is intended: gpugate places work only there",
                  "with %s, it sees %s", filters, join(visible, text));
}

static void check_stack(struct exam *exam, const struct stack *stack)
{
    if (!exam_count_cards(exam, stack) || !json_object_get(exam->libraries, stack->library))
        return;

    char *filters = filters_in_force(stack);
    json_t *all = ask(exam, stack, true);
    json_t *visible = all && *filters ? ask(exam, stack, false) : json_incref(all);

    if (visible) {
        judge(exam, stack, all, visible, filters);
        json_object_set_new(exam->runtimes, stack->runtime,
                            json_pack("{sO sO}", "all", all, "visible", visible));
    } else {
        exam_find(exam, LEVEL_FAILURE,
                  "see what `sudo dmesg` says of the driver; a hung GPU needs a reset",
                  "%s could not list its GPUs: %s", stack->title, error_message());
    }
    json_decref(visible);
    json_decref(all);
    free(filters);
}

void numbering_check(struct exam *exam)
{
    check_stack(exam, &stack_amd);
    check_stack(exam, &stack_nvidia);
}
