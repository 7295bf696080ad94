/*
 * ctest lists what it would run, and -I then picks the shard's tests by their places in that list.
 * The tests keep their numbers, so that --rerun-failed works afterwards.
 */
#include "ctest/selection.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/capture.h"
#include "util/error.h"
#include "util/files.h"
#include "util/json_get.h"

/* Tests that share a fixture stay in one shard, so that the fixture runs only once. */
static const char *const fixture_properties[] = {"FIXTURES_SETUP", "FIXTURES_REQUIRED",
                                                 "FIXTURES_CLEANUP"};

/* Without fixtures, the list is the one that -I counts in: ctest adds the fixtures afterwards. */
static int list_tests(const struct argv *ctest, bool with_fixtures, json_t **listing)
{
    char *scratch = files_make_folder(files_temporary_parent(), "gpugate-ctest-");
    struct argv command = {0};
    struct capture capture;

    *listing = NULL;
    if (!scratch)
        return GPUGATE_ESYSTEM;
    argv_add_all(&command, ctest);
    argv_add(&command, "--show-only=json-v1");
    argv_add(&command, "--output-junit"); /* or ctest would empty the user's file */
    argv_add_format(&command, "%s/listing.xml", scratch);
    if (!with_fixtures) {
        argv_add(&command, "--fixture-exclude-any");
        argv_add(&command, ".*");
    }

    int rc = capture_run(command.items, environ, &capture);
    const char *start = *capture.out == '{' ? capture.out : strstr(capture.out, "\n{");

    *listing = start ? json_loads(start, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    if (rc == 0 && !json_is_array(json_object_get(*listing, "tests")))
        rc = error_set(GPUGATE_EINVAL,
                       "ctest does not list its tests, so they cannot be split: %.*s",
                       (int)strcspn(capture.err, "\n"), capture.err);
    files_remove_tree(scratch);
    free(scratch);
    capture_free(&capture);
    argv_free(&command);
    return rc;
}

static void add_ties(struct split *split, size_t test, const json_t *property)
{
    JSON_EACH (i, value, json_object_get(property, "value")) {
        if (json_get_equals(property, "name", "DEPENDS"))
            split_tie_to_test(split, test, json_as_text(value));
        for (size_t j = 0; j < COUNT_OF(fixture_properties); j++)
            if (json_get_equals(property, "name", fixture_properties[j]))
                split_tie(split, test, "fixture", json_as_text(value));
    }
}

/* Adds the listed tests whose names are not among the keys of `known`. */
static void add_tests(struct split *split, const json_t *listing, const json_t *known)
{
    JSON_EACH (i, entry, json_object_get(listing, "tests")) {
        if (json_object_get(known, json_get_text(entry, "name")))
            continue;

        size_t test = split_add(split, json_get_text(entry, "name"));

        JSON_EACH (j, property, json_object_get(entry, "properties"))
            add_ties(split, test, property);
    }
}

/* The list for -I goes in a file that ctest inherits, because an argument holds only 128 KiB. */
static int add_selection_option(struct argv *ctest, const struct split *split, size_t selected,
                                int number)
{
    int fd = memfd_create("shard", 0);

    /* The list starts with no range and a place past the end, as an empty list means every test. */
    bool written = fd >= 0 && dprintf(fd, "0,0,0,%d", INT32_MAX) > 0;

    for (size_t i = 0; written && i < selected; i++)
        if (split->tests[i].shard == number)
            written = dprintf(fd, ",%zu", i + 1) > 0;
    if (!written || dprintf(fd, "\n") < 0)
        return error_system("cannot write the shard's list");
    argv_add(ctest, "-I");
    argv_add_format(ctest, "/proc/self/fd/%d", fd);
    argv_add(ctest, "--no-tests=ignore");
    return 0;
}

static bool is_the_shard(const json_t *tests, const struct split *split, size_t selected,
                         int number)
{
    size_t listed = 0;

    for (size_t i = 0; i < selected; i++)
        if (split->tests[i].shard == number &&
            !json_get_equals(json_array_get(tests, listed++), "name", split->tests[i].name))
            return false;
    return listed == json_array_size(tests);
}

/* The selection is checked, because some options count the tests otherwise or override -I. */
static int confirm(const struct argv *ctest, const struct split *split, size_t selected, int number)
{
    json_t *listing;
    int rc = list_tests(ctest, false, &listing);

    if (rc == 0 && !is_the_shard(json_object_get(listing, "tests"), split, selected, number))
        rc = error_set(GPUGATE_EINVAL, "with these options ctest would not run just the shard's "
                                       "tests; leave out -I, -U and --rerun-failed");
    json_decref(listing);
    return rc;
}

/* Fixtures join the split, because they may require other fixtures and so tie more tests. */
static int add_fixtures(const struct argv *ctest, struct split *split)
{
    json_t *known = json_object();
    json_t *listing;
    int rc = list_tests(ctest, true, &listing);

    for (size_t i = 0; i < split->count; i++)
        json_object_set_new(known, split->tests[i].name, json_true());
    add_tests(split, listing, known);
    json_decref(listing);
    json_decref(known);
    return rc;
}

int selection_narrow(struct argv *ctest, const struct shard *shard, struct split *split)
{
    json_t *listing;
    int rc = list_tests(ctest, false, &listing);

    add_tests(split, listing, NULL);
    json_decref(listing);

    size_t selected = split->count;

    if (rc < 0 || (rc = add_fixtures(ctest, split)) < 0 || (rc = split_solve_for(split, shard)) < 0)
        return rc;
    if (!selected) /* ctest's own options say whether an empty selection is an error */
        return 0;
    rc = add_selection_option(ctest, split, selected, shard->number);
    return rc < 0 ? rc : confirm(ctest, split, selected, shard->number);
}
