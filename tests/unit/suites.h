#pragma once

#include <check.h>

void add_util_tests(TCase *tests);
void add_wire_tests(TCase *tests);
void add_config_tests(TCase *tests);
void add_store_tests(TCase *tests);
void add_core_tests(TCase *tests);
void add_backfill_tests(TCase *tests);
void add_long_wait_tests(TCase *tests);
void add_compile_tests(TCase *tests);
void add_stall_tests(TCase *tests);
void add_remedy_tests(TCase *tests);
void add_void_attempt_tests(TCase *tests);
void add_foreign_use_tests(TCase *tests);
void add_trace_tests(TCase *tests);
void add_sharing_tests(TCase *tests);
void add_host_tests(TCase *tests);
void add_plan_tests(TCase *tests);
void add_devices_tests(TCase *tests);
void add_property_tests(TCase *tests);

#define ck_assert_contains(text, part) \
    ck_assert_msg(strstr(text, part), "\"%s\" lacks \"%s\"", text, part)
