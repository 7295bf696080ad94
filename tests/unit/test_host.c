#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/address.h"
#include "config/host.h"
#include "suites.h"
#include "util/basics.h"
#include "util/xalloc.h"

static char root[] = "/tmp/gpugate-host-XXXXXX";
static char *written[8];
static size_t written_count;

static void put(const char *name, const char *text)
{
    char *path = written[written_count++] = xformat("%s/%s", root, name);

    *strrchr(path, '/') = '\0';
    ck_assert_int_eq(address_make_folders(path), 0);
    path[strlen(path)] = '/';

    FILE *file = fopen(path, "w");

    fputs(text, file);
    fclose(file);
}

static void set_up(void)
{
    memcpy(strrchr(root, '-') + 1, "XXXXXX", 7);
    ck_assert_ptr_nonnull(mkdtemp(root));
    put("proc/meminfo",
        "MemTotal:       67108864 kB\nMemFree: 1 kB\nMemAvailable:   33554432 kB\n");
}

static void tear_down(void)
{
    for (; written_count; free(written[--written_count])) {
        char *path = written[written_count - 1];

        while (strlen(path) >= strlen(root) && remove(path) == 0)
            *strrchr(path, '/') = '\0';
    }
}

START_TEST(the_tightest_ancestor_decides_in_cgroup_version_2)
{
    put("proc/self/cgroup", "0::/ci/job\n");
    put("sys/fs/cgroup/ci/job/cpu.max", "max 100000\n");
    put("sys/fs/cgroup/ci/job/memory.max", "max\n");
    ck_assert_int_eq(host_cpu_count(root), host_cpu_count("/nonexistent"));
    ck_assert_int_eq(host_memory(root).available_bytes, 32 * GIB);
    put("sys/fs/cgroup/ci/cpu.max", "50000 100000\n");
    put("sys/fs/cgroup/ci/memory.max", "8589934592\n");
    put("sys/fs/cgroup/ci/memory.current", "7516192768\n");
    put("sys/fs/cgroup/ci/memory.stat",
        "anon 5\ninactive_file 1073741824\nactive_file 1073741824\n");
    ck_assert_int_eq(host_cpu_count(root), 1);
    ck_assert_int_eq(host_memory(root).total_bytes, 8 * GIB);
    ck_assert_int_eq(host_memory(root).available_bytes, 3 * GIB);
}
END_TEST

START_TEST(a_container_finds_its_limits_at_the_mount_point_in_version_1)
{
    put("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "4294967296\n");
    put("sys/fs/cgroup/memory/memory.usage_in_bytes", "1073741824\n");
    ck_assert_int_eq(host_cpu_count(root), 1);
    ck_assert_int_eq(host_memory(root).available_bytes, 3 * GIB);
}
END_TEST

void add_host_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_tightest_ancestor_decides_in_cgroup_version_2);
    tcase_add_test(tests, a_container_finds_its_limits_at_the_mount_point_in_version_1);
}
