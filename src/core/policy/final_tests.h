/*
 * A final test is one that cannot be rerun. Once it has started, its worker's floor cannot be taken
 * away. So final tests start together only if the largest of them fits beside all their floors, and
 * one whose need is not known counts as needing the whole GPU. The others wait before their first
 * line, where their workers can still be retired.
 */
#pragma once

#include "core/ledger/model.h"

/* True if the lane's task is a final test that brings a floor, and so has to request its start. */
bool final_tests_must_ask(const struct core_lane *lane);

/* True if the request would put the floor of one final test in the way of another. */
bool final_tests_keep_off(const struct core *core, const struct core_request *request, int gpu);

/* True if what earlier tests have left in its own worker may be in the way of this final test. */
bool final_tests_need_new_worker(const struct core *core, const struct core_lane *lane);
