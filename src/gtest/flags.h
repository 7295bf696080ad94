/* What a gtest program's arguments and variables ask for, as far as its cases' runner has to know.
 */
#pragma once

#include "util/argv.h"
#include "util/basics.h"

struct flags {
    struct argv command; /* without the flags that the runner carries out itself */
    char *report_path;   /* of the XML file, or NULL */
    bool runs_nothing;   /* the program is only to list its cases, or print its help */
    bool runs_disabled, fails_fast, is_brief;
};

int flags_read(char *const *arguments, struct flags *flags);
void flags_free(struct flags *flags);

/* The name that the program's tasks begin with. */
const char *flags_program(const struct flags *flags);

/* Removes the variables that the listing has carried out, or that would upset a part of the run. */
void flags_clear_variables(void);
