/* What the machine offers this process: the least of the hardware's and its cgroups' figures. */
#pragma once

#include <stdint.h>

struct host_memory {
    int64_t total_bytes, available_bytes;
};

/* `root` is the folder that holds proc and sys: "" except in tests. */
int host_cpu_count(const char *root);
struct host_memory host_memory(const char *root);
