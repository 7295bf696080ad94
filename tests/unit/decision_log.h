/*
 * What the core answers, one line for each answer. A change that is meant to leave the policy alone
 * must leave these lines alone. GPUGATE_DECISION_LOG=FILE keeps them, for `diff`.
 */
#pragma once

#include "core/core.h"

void log_heading(const char *name, int64_t number);
void log_decision(int64_t now_ms, int process, const struct core_decision *decision);
void log_start(int64_t now_ms, int process, const struct core_start *start);
void log_verdict(int64_t now_ms, int process, const struct core_verdict_info *info);
void log_history(int64_t now_ms, const struct core_record *record);
void log_free_memory(int64_t now_ms, int process, int64_t bytes);

/*
 * Fails the test unless the lines since the last call have the digest that tests/unit/decisions.txt
 * gives for `name`.
 */
void log_expect(const char *name);
