/* Job files: what is accepted can be run, and is accepted again from the submission's folder. */
#include "fuzz.h"
#include "jobs/graph.h"

/* As a steward reads it. */
static void check_line(const struct graph_node *node)
{
    json_t *object = json_loads(node->line, 0, NULL);
    struct job job;

    EXPECT(!strchr(node->line, '\n'));
    EXPECT(job_read(object, &job) == 0 && strcmp(job.name, node->name) == 0);
    for (enum job_step step = 0; step < JOB_STEPS; step++) {
        char **arguments = job_arguments(&job, step);

        EXPECT(node->has_step[step] == (arguments[0] && *arguments[0]));
        free(arguments);
    }
    json_decref(object);
}

/* As `wait` and `submit --resume` read it. */
static void check_stored(const struct graph *graph)
{
    struct graph again = {0};
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    for (size_t i = 0; i < graph->count; i++)
        fprintf(out, "%s\n", graph->nodes[i]->line);
    EXPECT(fclose(out) == 0);
    EXPECT(graph_parse(&again, text, "jobs.jsonl", NULL) == 0 && again.count == graph->count);
    /* The runner finds each job in the file by the lengths of these. */
    for (size_t i = 0; i < graph->count; i++)
        EXPECT(strcmp(again.nodes[i]->line, graph->nodes[i]->line) == 0);
    graph_free(&again);
    free(text);
}

static void check_parse(const char *text, const json_t *defaults)
{
    struct graph graph = {0};
    int rc = graph_parse(&graph, text, "the file", defaults);

    if (rc < 0)
        fuzz_expect_refusal(rc, "the file");
    else
        check_stored(&graph);
    for (size_t i = 0; rc == 0 && i < graph.count; i++) {
        EXPECT(graph_find(&graph, graph.nodes[i]->name) == graph.nodes[i]);
        check_line(graph.nodes[i]);
    }
    graph_free(&graph);
}

/* Names and output reach JSON and terminals through these, whatever bytes they have. */
static void check_cleaning(const uint8_t *data, size_t size)
{
    json_t *string = text_json_bytes((const char *)data, size);

    EXPECT(string && json_string_length(string) == size);

    char *printable = text_printable(json_string_value(string));

    EXPECT(!strpbrk(printable, "\033\n\r\177"));
    free(printable);
    json_decref(string);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = fuzz_read_as_file(data, size);
    json_t *defaults = json_pack("{ss sb si}", "vram", "1G", "no_rerun", true, "priority", 1);

    check_cleaning(data, size);
    if (text)
        check_parse(text, size % 2 ? defaults : NULL);
    json_decref(defaults);
    free(text);
    return 0;
}
