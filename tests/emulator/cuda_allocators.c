/* The rest of the stand-in for libcuda: pitched memory, arrays, pools, captures and lookups. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "api.h"

static int current_device(void)
{
    int device;

    cuCtxGetDevice(&device);
    return device;
}

static int allocate_rows(void **out, size_t *pitch, size_t width, size_t rows)
{
    *pitch = (width + 511) / 512 * 512;
    return cuMemAlloc_v2(out, *pitch * rows);
}

static int allocate_array(void **out, size_t element, extent size, unsigned levels)
{
    size_t bytes = 0;

    for (unsigned level = 0; level < levels; level++)
        bytes += element * (size.width >> level) * (size.height >> level) *
                 (size.depth >> level ? size.depth >> level : 1);
    return cuMemAlloc_v2(out, bytes);
}

static size_t element_of(int format, unsigned channel_count)
{
    return (format == 0x20 ? 4u : 1u) * (size_t)channel_count;
}

int cuMemAllocPitch_v2(void **out, size_t *pitch, size_t width, size_t height, unsigned element)
{
    return allocate_rows(out, pitch, width, height);
}

int cuArrayCreate_v2(void **out, const array_2d *array)
{
    return allocate_array(out, element_of(array->format, array->channels),
                          (extent){array->width, array->height, 1}, 1);
}

int cuMipmappedArrayCreate(void **out, const array_3d *array, unsigned levels)
{
    return allocate_array(out, element_of(array->format, array->channels),
                          (extent){array->width, array->height, array->depth}, levels);
}

int cuArray3DCreate_v2(void **out, const array_3d *array)
{
    return cuMipmappedArrayCreate(out, array, 1);
}

int cuArrayDestroy(void *array)
{
    return driver_free(array);
}

int cuMipmappedArrayDestroy(void *array)
{
    return driver_free(array);
}

int cuMemAllocFromPoolAsync(void **out, size_t size, void *pool, void *stream)
{
    int status = driver_open_context(current_device());

    return status == OK ? driver_pool_allocate(pool, size, out) : status;
}

int cuMemAllocAsync(void **out, size_t size, void *stream)
{
    int status = driver_open_context(current_device());

    return status == OK ? driver_pool_allocate(driver_own_pool(current_device()), size, out)
                        : status;
}

int cuMemFreeAsync(void *pointer, void *stream)
{
    return driver_free(pointer);
}

int cuDeviceGetMemPool(void **pool, int device)
{
    *pool = driver_own_pool(device);
    return OK;
}

int cuMemPoolCreate(void **pool, const properties *where)
{
    return driver_pool_create(where->location_id, pool);
}

int cuMemPoolDestroy(void *pool)
{
    return driver_pool_trim(pool);
}

int cuMemPoolTrimTo(void *pool, size_t keep)
{
    return driver_pool_trim(pool);
}

int cuMemPoolGetAttribute(void *pool, int which, void *value)
{
    return driver_pool_attribute(pool, which, value);
}

int cuMemPoolSetAttribute(void *pool, int which, void *value)
{
    return which == 4 ? driver_pool_keep(pool, *(uint64_t *)value) : INVALID_VALUE;
}

int cuStreamBeginCapture_v2(void *stream, int mode)
{
    return driver_begin_capture();
}

int cuStreamEndCapture(void *stream, void **graph)
{
    return driver_end_capture();
}

/* As the real one does, this gives the library's own function, past anything that is preloaded. */
static int look_up(const char *symbol, void **out)
{
    void *(*real_dlsym)(void *, const char *) = dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.34");
    Dl_info origin;

    dladdr((void *)look_up, &origin);

    void *library = dlopen(origin.dli_fname, RTLD_NOW | RTLD_NOLOAD);

    *out = real_dlsym(library, symbol);
    dlclose(library);
    return *out ? OK : NOT_FOUND;
}

int cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, int *status)
{
    char newest[128];

    snprintf(newest, sizeof newest, "%s%s", name,
             version >= 12050 && strcmp(name, "cuCtxCreate") == 0 ? "_v4" : "_v2");
    return look_up(newest, out) == OK ? OK : look_up(name, out);
}
