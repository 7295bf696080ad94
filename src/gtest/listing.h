#pragma once

#include "gtest/cases.h"
#include "gtest/flags.h"

/* Asks the program, which so applies its filter and its shard itself. `folder` is for a file. */
int listing_read(const struct flags *flags, const char *folder, struct cases *cases);
