#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "suites.h"
#include "supervise/fdinfo.h"

#define RENDER_NODE "/dev/dri/renderD128"
#define CLIENT(bus, id) "drm-client-id:\t" id "\ndrm-pdev:\t0000:" bus ":00.0\n"

static char root[32];
static struct fdinfo_use uses[4];

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *where)
{
    (void)status;
    (void)type;
    (void)where;
    return remove(path);
}

static void make_root(void)
{
    snprintf(root, sizeof root, "/tmp/gpugate-proc-XXXXXX");
    ck_assert_ptr_nonnull(mkdtemp(root));
}

static void remove_root(void)
{
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void add_descriptor(pid_t pid, int fd, const char *target, const char *info)
{
    static const char *const folders[] = {"", "/fd", "/fdinfo"};
    char path[128];

    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        snprintf(path, sizeof path, "%s/%d%s", root, pid, folders[i]);
        mkdir(path, 0700);
    }
    snprintf(path, sizeof path, "%s/%d/fd/%d", root, pid, fd);
    ck_assert_int_eq(symlink(target, path), 0);
    snprintf(path, sizeof path, "%s/%d/fdinfo/%d", root, pid, fd);

    FILE *file = fopen(path, "w");

    ck_assert_ptr_nonnull(file);
    fprintf(file, "pos:\t0\nflags:\t02100002\n%s", info);
    fclose(file);
}

static size_t read_three_processes(size_t capacity)
{
    return fdinfo_read(root, (pid_t[]){1, 2, 3}, 3, uses, capacity);
}

START_TEST(fdinfo_gives_each_heap)
{
    add_descriptor(1, 5, RENDER_NODE,
                   CLIENT("03", "7") "drm-memory-vram:\t4096 KiB\ndrm-memory-gtt: \t12 KiB\n"
                                     "drm-memory-cpu: \t9 KiB\namd-memory-visible-vram:\t1024 KiB\n"
                                     "amd-requested-vram:\t9999 KiB\n");
    ck_assert_uint_eq(read_three_processes(4), 1);
    ck_assert_str_eq(uses[0].gpu, "0000:03:00.0");
    ck_assert_int_eq(uses[0].bytes[GPUGATE_HEAP_VRAM], 4 * MIB);
    ck_assert_int_eq(uses[0].bytes[GPUGATE_HEAP_VISIBLE], MIB);
    ck_assert_int_eq(uses[0].bytes[GPUGATE_HEAP_GTT], 12 * KIB);
}
END_TEST

START_TEST(fdinfo_prefers_resident_figures_in_any_order_and_unit)
{
    add_descriptor(1, 5, RENDER_NODE,
                   CLIENT("03", "7") "drm-total-vram:\t900 MiB\ndrm-resident-vram:\t512 MiB\n"
                                     "drm-memory-vram:\t1 KiB\ndrm-memory-gtt: \t1 KiB\n"
                                     "drm-resident-gtt:\t100\n");
    ck_assert_uint_eq(read_three_processes(4), 1);
    ck_assert_int_eq(uses[0].bytes[GPUGATE_HEAP_VRAM], 512 * MIB);
    ck_assert_int_eq(uses[0].bytes[GPUGATE_HEAP_GTT], 100);
}
END_TEST

START_TEST(fdinfo_counts_a_shared_client_once)
{
    const char *shared = CLIENT("03", "7") "drm-memory-vram:\t1 MiB\n";

    add_descriptor(1, 5, RENDER_NODE, shared);
    add_descriptor(1, 6, RENDER_NODE, shared);
    add_descriptor(2, 5, RENDER_NODE, shared);
    add_descriptor(2, 6, "/dev/dri/card0", CLIENT("03", "8") "drm-memory-vram:\t2 MiB\n");
    add_descriptor(3, 5, RENDER_NODE, CLIENT("43", "7") "drm-memory-vram:\t4 MiB\n");
    ck_assert_uint_eq(read_three_processes(4), 2);
    ck_assert_int_eq(uses[0].bytes[GPUGATE_HEAP_VRAM], 3 * MIB);
    ck_assert_str_eq(uses[1].gpu, "0000:43:00.0");
    ck_assert_int_eq(uses[1].bytes[GPUGATE_HEAP_VRAM], 4 * MIB);
    ck_assert_uint_eq(read_three_processes(1), 1);
}
END_TEST

START_TEST(fdinfo_skips_what_is_no_gpu_memory)
{
    add_descriptor(1, 5, "/dev/null", CLIENT("03", "7") "drm-memory-vram:\t1 MiB\n");
    add_descriptor(1, 6, RENDER_NODE, "drm-client-id:\t8\ndrm-memory-vram:\t1 MiB\nno colon\n");
    add_descriptor(1, 7, RENDER_NODE, CLIENT("00", "9") "drm-resident-system0:\t1 MiB\n");
    add_descriptor(4, 5, RENDER_NODE, CLIENT("03", "10") "drm-memory-vram:\t1 MiB\n");
    ck_assert_uint_eq(read_three_processes(4), 0);
}
END_TEST

void add_devices_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, make_root, remove_root);
    tcase_add_test(tests, fdinfo_gives_each_heap);
    tcase_add_test(tests, fdinfo_prefers_resident_figures_in_any_order_and_unit);
    tcase_add_test(tests, fdinfo_counts_a_shared_client_once);
    tcase_add_test(tests, fdinfo_skips_what_is_no_gpu_memory);
}
