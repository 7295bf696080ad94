#include "jobs/graph.h"

#include <string.h>

#include "util/error.h"
#include "util/hash.h"
#include "util/json_get.h"
#include "util/suggest.h"
#include "util/text.h"
#include "util/xalloc.h"

#define CYCLE_NAMED 6

/* The name's node, or NULL and the key for one. Names with equal hashes take successive keys. */
static struct graph_node *look_up(const struct graph *graph, const char *name, uint64_t *key)
{
    struct graph_node *node;

    for (*key = hash_bytes(name, strlen(name));
         (node = map_get(&graph->by_name, *key)) && strcmp(node->name, name) != 0;)
        *key = *key + 1 ? *key + 1 : 1;
    return node;
}

const struct graph_node *graph_find(const struct graph *graph, const char *name)
{
    struct suggestion suggestion = {.typed = name};
    uint64_t key;
    const struct graph_node *node = look_up(graph, name, &key);

    if (node)
        return node;
    for (size_t i = 0; i < graph->count; i++)
        suggest_offer(&suggestion, graph->nodes[i]->name);
    error_describe("there is no job '%.200s'%s", name, suggest_hint(&suggestion, ""));
    return NULL;
}

/* Puts the job's place in front of the message. */
static int prefix_error(size_t index, int line, const char *name)
{
    if (name)
        error_describe("job %zu ('%.200s'): %s", index + 1, name, error_message());
    else
        error_describe("job %zu: %s", index + 1, error_message());
    return line ? error_set(GPUGATE_EINVAL, "line %d, %s", line, error_message()) : GPUGATE_EINVAL;
}

static struct graph_node *new_node(const struct job *job, const json_t *object)
{
    struct graph_node *node = xcalloc(1, sizeof *node);

    node->name = xstrdup(job->name);
    node->line = json_dumps(object, JSON_COMPACT);
    xalloc_check(node->line);
    node->priority = job->priority;
    for (int step = 0; step < JOB_STEPS; step++)
        node->has_step[step] = job->steps[step];
    if (json_is_string(job->after))
        argv_add(&node->after, json_string_value(job->after));
    JSON_EACH (i, name, job->after)
        argv_add(&node->after, json_string_value(name));
    return node;
}

static int add_job(struct graph *graph, json_t *object, int line, const json_t *defaults)
{
    struct job job;
    uint64_t key;

    if (graph->count == GRAPH_JOBS_MAX)
        return error_set(GPUGATE_EINVAL, "there are over %d jobs; split the file", GRAPH_JOBS_MAX);
    job_add_defaults(object, defaults);
    if (job_read(object, &job) < 0)
        return prefix_error(graph->count, line, json_string_value(json_object_get(object, "name")));

    struct graph_node *node = look_up(graph, job.name, &key);

    if (node) {
        error_describe("\"name\" is a duplicate: job %zu has it already", node->index + 1);
        return prefix_error(graph->count, line, job.name);
    }
    node = new_node(&job, object);
    node->index = graph->count;
    node->source_line = line;
    graph->nodes = xgrow(graph->nodes, graph->count, sizeof(struct graph_node *));
    graph->nodes[graph->count++] = node;
    xalloc_check(map_put(&graph->by_name, key, node));
    return 0;
}

/* True for {"jobs": [...]}, and for what was evidently meant to be that. */
static bool is_document(const json_t *value)
{
    return json_object_get(value, "jobs") ||
           (json_object_size(value) == 1 &&
            json_is_object(
                json_array_get(json_object_iter_value(json_object_iter((json_t *)value)), 0)));
}

static int check_document(const json_t *document)
{
    const char *key;
    const json_t *value;

    json_object_foreach ((json_t *)document, key, value) {
        struct suggestion suggestion = {.typed = key};

        suggest_offer(&suggestion, "jobs");
        if (strcmp(key, "jobs") != 0 && strncmp(key, "//", 2) != 0)
            return error_set(GPUGATE_EINVAL,
                             "unknown field \"%.80s\"%s; only \"jobs\" stands at the top", key,
                             suggest_hint(&suggestion, ""));
    }
    if (!json_is_array(json_object_get(document, "jobs")))
        return error_set(GPUGATE_EINVAL, "\"jobs\" must be a list");
    return 0;
}

static int add_value(struct graph *graph, json_t *value, int line, const json_t *defaults)
{
    if (is_document(value)) {
        if (check_document(value) < 0)
            return GPUGATE_EINVAL;
        value = json_object_get(value, "jobs");
    }
    if (!json_is_array(value))
        return add_job(graph, value, line, defaults);
    JSON_EACH (i, object, value)
        if (add_job(graph, object, 0, defaults) < 0)
            return GPUGATE_EINVAL;
    return 0;
}

static const char *advance(const char *text, size_t length, int *line)
{
    for (size_t i = 0; i < length; i++)
        *line += text[i] == '\n';
    return text + length;
}

/* Files that were joined by `cat` have a byte-order mark at the start of each. */
static const char *skip_blanks(const char *text, int *line)
{
    static const char mark[] = "\xef\xbb\xbf";

    for (;; text += strlen(mark)) {
        text = advance(text, strspn(text, " \t\r\n"), line);
        if (strncmp(text, mark, strlen(mark)) != 0)
            return text;
    }
}

static int add_values(struct graph *graph, const char *text, const json_t *defaults)
{
    const char *end = text + strlen(text);
    int line = 1;
    int rc = 0;

    while (rc == 0 && *(text = skip_blanks(text, &line))) {
        json_error_t syntax;
        json_t *value = json_loadb(text, (size_t)(end - text),
                                   JSON_REJECT_DUPLICATES | JSON_DISABLE_EOF_CHECK, &syntax);

        if (!value)
            return error_set(GPUGATE_EINVAL, "line %d: %s; it must be plain JSON or JSON Lines",
                             line + syntax.line - 1, syntax.text);
        rc = add_value(graph, value, line, defaults);
        json_decref(value);
        text = advance(text, (size_t)syntax.position, &line);
    }
    return rc;
}

static int link_dependents(struct graph *graph)
{
    for (size_t i = 0; i < graph->count; i++) {
        const struct graph_node *node = graph->nodes[i];

        for (size_t j = 0; j < node->after.count; j++) {
            struct graph_node *earlier =
                (struct graph_node *)graph_find(graph, node->after.items[j]);

            if (!earlier) {
                error_describe("\"after\": %s", error_message());
                return prefix_error(i, node->source_line, node->name);
            }
            earlier->dependents = xgrow(earlier->dependents, earlier->dependent_count, sizeof i);
            earlier->dependents[earlier->dependent_count++] = i;
        }
    }
    return 0;
}

/* A job that `node` waits for and that can never start. `awaited` is not 0 for such jobs. */
static const struct graph_node *stuck_before(const struct graph *graph, const size_t *awaited,
                                             const struct graph_node *node)
{
    const struct graph_node *earlier = NULL;

    for (size_t i = 0; !earlier || !awaited[earlier->index]; i++)
        earlier = graph_find(graph, node->after.items[i]);
    return earlier;
}

static int describe_cycle(const struct graph *graph, const size_t *awaited,
                          const struct graph_node *start)
{
    bool *seen = xcalloc(graph->count, sizeof *seen);

    for (; !seen[start->index]; start = stuck_before(graph, awaited, start))
        seen[start->index] = true;
    free(seen);
    error_describe("\"after\" makes a cycle: '%.80s'", start->name);

    const struct graph_node *node = NULL;

    for (int named = 0; node != start && named < CYCLE_NAMED; named++) {
        node = stuck_before(graph, awaited, node ? node : start);
        error_describe("%s after '%.80s'", error_message(), node->name);
    }
    if (node != start)
        error_describe("%s and so on", error_message());
    return prefix_error(start->index, start->source_line, start->name);
}

static int check_for_cycle(const struct graph *graph)
{
    size_t *awaited = xcalloc(graph->count + 1, sizeof *awaited);
    size_t *order = xcalloc(graph->count + 1, sizeof *order);
    size_t ordered = 0;
    int rc = 0;

    for (size_t i = 0; i < graph->count; i++) {
        awaited[i] = graph->nodes[i]->after.count;
        if (!awaited[i])
            order[ordered++] = i;
    }
    for (size_t i = 0; i < ordered; i++) {
        const struct graph_node *node = graph->nodes[order[i]];

        for (size_t j = 0; j < node->dependent_count; j++)
            if (--awaited[node->dependents[j]] == 0)
                order[ordered++] = node->dependents[j];
    }
    for (size_t i = 0; rc == 0 && i < graph->count; i++)
        if (awaited[i])
            rc = describe_cycle(graph, awaited, graph->nodes[i]);
    free(order);
    free(awaited);
    return rc;
}

int graph_parse(struct graph *graph, const char *text, const char *origin, const json_t *defaults)
{
    if (add_values(graph, text, defaults) < 0 || link_dependents(graph) < 0 ||
        check_for_cycle(graph) < 0)
        return error_set(GPUGATE_EINVAL, "%s: %s", origin, error_message());
    if (!graph->count && !graph->may_be_empty)
        return error_set(GPUGATE_EINVAL, "%s has no jobs", origin);
    return 0;
}

int graph_load(struct graph *graph, const char *path, const json_t *defaults)
{
    char *text = NULL;
    int rc = text_read_file(path, GRAPH_FILE_MAX_BYTES, &text);

    if (rc == 0)
        rc = graph_parse(graph, text, strcmp(path, "-") == 0 ? "standard input" : path, defaults);
    free(text);
    return rc;
}

void graph_free(struct graph *graph)
{
    for (size_t i = 0; i < graph->count; i++) {
        struct graph_node *node = graph->nodes[i];

        argv_free(&node->after);
        free(node->dependents);
        free(node->line);
        free(node->name);
        free(node);
    }
    free(graph->nodes);
    map_clear(&graph->by_name, NULL);
    *graph = (struct graph){0};
}
