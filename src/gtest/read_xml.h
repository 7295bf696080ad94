#pragma once

#include "gtest/cases.h"

/* Adds the cases of a gtest XML file, a report or a listing, with their elements as they stand. */
int read_xml(const char *path, struct cases *cases);
