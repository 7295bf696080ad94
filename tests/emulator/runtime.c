/* A stand-in for libamdhip64, or with EMULATE_CUDA for libcuda. It computes nothing. */
#include <ctype.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"

static _Thread_local int current = API(0, -1);
static _Thread_local int last_error;

static int done(int status)
{
    last_error = status != OK ? status : last_error;
    return status;
}

static int allocate(void **out, size_t size)
{
    return done(current < 0 ? INVALID_CONTEXT : driver_allocate(current, size, out));
}

static int allocate_rows(void **out, size_t *pitch, size_t width, size_t rows)
{
    *pitch = (width + 511) / 512 * 512;
    return allocate(out, *pitch * rows);
}

static int allocate_array(void **out, size_t element, extent size, unsigned levels)
{
    size_t bytes = 0;

    for (unsigned level = 0; level < levels; level++)
        bytes += element * (size.width >> level) * (size.height >> level) *
                 (size.depth >> level ? size.depth >> level : 1);
    return allocate(out, bytes);
}

static size_t element_of(int format, unsigned channel_count)
{
    return (format == 0x20 ? 4u : 1u) * (size_t)channel_count;
}

int API(hipGetDevice, cuCtxGetDevice)(int *device)
{
    link_notice_reset();
    *device = current;
    return current < 0 ? INVALID_CONTEXT : OK;
}

int API(hipDeviceGetPCIBusId, cuDeviceGetPCIBusId)(char *address, int size, int device)
{
    struct description description;

    if (!link_describe(link_card(device), &description))
        return INVALID_DEVICE;
    snprintf(address, (size_t)size, "%s", description.address);
#ifdef EMULATE_CUDA
    for (char *at = address; *at; at++) /* as NVIDIA's driver does */
        *at = (char)toupper(*at);
#endif
    return OK;
}

int API(hipMemGetInfo, cuMemGetInfo_v2)(size_t *available, size_t *total)
{
    struct description description = {0};
    int status = driver_open_context(current);

    link_describe(link_card(current), &description);
    *available = description.total - description.used;
    *total = description.total;
    return done(status);
}

/* The image is just the size of the code. */
int API(hipModuleLoadData, cuModuleLoadData)(void **module, const size_t *image)
{
    int status = driver_open_context(current);

    *module = NULL;
    return done(status == OK ? driver_take_hidden(current, *image) : status);
}

int API(hipMalloc, cuMemAlloc_v2)(void **out, size_t size)
{
    return allocate(out, size);
}

int API(hipFree, cuMemFree_v2)(void *pointer)
{
    return done(driver_free(pointer));
}

int API(hipMemAllocPitch, cuMemAllocPitch_v2)(void **out, size_t *pitch, size_t width,
                                              size_t height, unsigned element)
{
#ifdef EMULATE_CUDA
    return allocate_rows(out, pitch, width, height);
#else
    return hipMallocPitch(out, pitch, width, height); /* through the PLT, as HIP 5.2 does */
#endif
}

int API(hipArrayCreate, cuArrayCreate_v2)(void **out, const array_2d *array)
{
    return allocate_array(out, element_of(array->format, array->channels),
                          (extent){array->width, array->height, 1}, 1);
}

int API(hipMipmappedArrayCreate, cuMipmappedArrayCreate)(void **out, const array_3d *array,
                                                         unsigned levels)
{
    return allocate_array(out, element_of(array->format, array->channels),
                          (extent){array->width, array->height, array->depth}, levels);
}

int API(hipArray3DCreate, cuArray3DCreate_v2)(void **out, const array_3d *array)
{
    return API(hipMipmappedArrayCreate, cuMipmappedArrayCreate)(out, array, 1);
}

int API(hipArrayDestroy, cuArrayDestroy)(void *array)
{
    return done(driver_free(array));
}

int API(hipMipmappedArrayDestroy, cuMipmappedArrayDestroy)(void *array)
{
    return done(driver_free(array));
}

int API(hipMallocFromPoolAsync, cuMemAllocFromPoolAsync)(void **out, size_t size, void *pool,
                                                         void *stream)
{
    int status = driver_open_context(current);

    return done(status == OK ? driver_pool_allocate(pool, size, out) : status);
}

int API(hipMallocAsync, cuMemAllocAsync)(void **out, size_t size, void *stream)
{
    int status = driver_open_context(current);

    return done(status == OK ? driver_pool_allocate(driver_own_pool(current), size, out) : status);
}

int API(hipFreeAsync, cuMemFreeAsync)(void *pointer, void *stream)
{
    return done(driver_free(pointer));
}

int API(hipDeviceGetMemPool, cuDeviceGetMemPool)(void **pool, int device)
{
    *pool = driver_own_pool(device);
    return OK;
}

int API(hipMemPoolCreate, cuMemPoolCreate)(void **pool, const properties *where)
{
    return driver_pool_create(where->location_id, pool);
}

int API(hipMemPoolDestroy, cuMemPoolDestroy)(void *pool)
{
    return driver_pool_trim(pool);
}

int API(hipMemPoolTrimTo, cuMemPoolTrimTo)(void *pool, size_t keep)
{
    return driver_pool_trim(pool);
}

int API(hipMemPoolGetAttribute, cuMemPoolGetAttribute)(void *pool, int which, void *value)
{
    return driver_pool_attribute(pool, which, value);
}

int API(hipMemPoolSetAttribute, cuMemPoolSetAttribute)(void *pool, int which, void *value)
{
    return which == 4 ? driver_pool_keep(pool, *(uint64_t *)value) : INVALID_VALUE;
}

int API(hipStreamSynchronize, cuStreamSynchronize)(void *stream)
{
    return driver_synchronize();
}

int API(hipStreamBeginCapture, cuStreamBeginCapture_v2)(void *stream, int mode)
{
    return driver_begin_capture();
}

int API(hipStreamEndCapture, cuStreamEndCapture)(void *stream, void **graph)
{
    return driver_end_capture();
}

int API(hipMemCreate, cuMemCreate)(void **out, size_t size, const void *where, uint64_t flags)
{
    int device = ((const properties *)where)->location_id;
#ifndef EMULATE_CUDA
    int version;

    if (hipRuntimeGetVersion(&version) == OK && version < 50600000)
        device = ((const early_properties *)where)->location_id;
#endif
    return done(driver_allocate(device, size, out));
}

int API(hipMemRelease, cuMemRelease)(void *handle)
{
    return driver_free(handle);
}

int API(hipMemMap, cuMemMap)(void *address, size_t size, size_t offset, void *handle,
                             uint64_t flags)
{
    return driver_map(address, size, handle);
}

int API(hipMemUnmap, cuMemUnmap)(void *address, size_t size)
{
    return driver_unmap(address, size);
}

int API(hipMemRetainAllocationHandle, cuMemRetainAllocationHandle)(void **out, void *address)
{
    return driver_retain(address, out);
}

/* As the real ones do, this gives the library's own function, past anything that is preloaded. */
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

#ifdef EMULATE_CUDA

static char contexts[DEVICES_MAX][2]; /* the primary one, and one that was created */
static _Thread_local char *current_context;
static int primary_references[DEVICES_MAX];

int cuCtxSetCurrent(void *context)
{
    current_context = context;
    current = context ? (int)((current_context - contexts[0]) / 2) : -1;
    return OK;
}

int cuCtxGetCurrent(void **context)
{
    *context = current_context;
    return OK;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    int status = driver_open_context(device);

    if (status == OK) {
        primary_references[device]++;
        *context = &contexts[device][0];
    }
    return status;
}

int cuDevicePrimaryCtxRelease_v2(int device)
{
    if (--primary_references[device] == 0)
        driver_close_context(device);
    return OK;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active)
{
    *flags = 0;
    *active = primary_references[device] > 0;
    return OK;
}

int cuCtxCreate_v4(void **context, void *parameters, unsigned flags, int device)
{
    int status = driver_open_context(device);

    if (status == OK)
        cuCtxSetCurrent(*context = &contexts[device][1]);
    return status;
}

int cuCtxCreate_v2(void **context, unsigned flags, int device)
{
    return cuCtxCreate_v4(context, NULL, flags, device);
}

int cuCtxDestroy_v2(void *context)
{
    cuCtxSetCurrent(context);
    driver_close_context(current);
    return cuCtxSetCurrent(NULL);
}

int cuDriverGetVersion(int *version)
{
    *version = 12080;
    return OK;
}

int cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, int *status)
{
    char newest[128];

    snprintf(newest, sizeof newest, "%s%s", name,
             version >= 12050 && strcmp(name, "cuCtxCreate") == 0 ? "_v4" : "_v2");
    return look_up(newest, out) == OK ? OK : look_up(name, out);
}

#else

int hipSetDevice(int device)
{
    if (link_card(device) < 0)
        return done(link_card(0) < 0 ? NO_DEVICE : INVALID_DEVICE);
    current = device;
    return OK;
}

int hipDeviceReset(void)
{
    if (driver_status() == OK)
        driver_close_context(current);
    return done(driver_status());
}

/* As in HIP 7, an error stays until it is asked for. */
int hipGetLastError(void)
{
    int error = last_error;

    last_error = OK;
    return driver_status() == OK ? error : driver_status();
}

int hipRuntimeGetVersion(int *version)
{
    const char *chosen = getenv("EMULATED_HIP_VERSION");

    *version = chosen ? (int)strtol(chosen, NULL, 10) : 60342134;
    return OK;
}

int hipExtMallocWithFlags(void **out, size_t size, unsigned flags)
{
    return allocate(out, size);
}

int hipMallocPitch(void **out, size_t *pitch, size_t width, size_t height)
{
    return allocate_rows(out, pitch, width, height);
}

int hipMalloc3D(pitched *out, extent size)
{
    return allocate_rows(&out->pointer, &out->pitch, size.width, size.height * size.depth);
}

int hipMallocMipmappedArray(void **out, const channels *format, extent size, unsigned levels,
                            unsigned flags)
{
    return allocate_array(out, (size_t)(format->x + format->y + format->z + format->w) / 8, size,
                          levels);
}

int hipMalloc3DArray(void **out, const channels *format, extent size, unsigned flags)
{
    return hipMallocMipmappedArray(out, format, size, 1, flags);
}

int hipMallocArray(void **out, const channels *format, size_t width, size_t height, unsigned flags)
{
    return hipMallocMipmappedArray(out, format, (extent){width, height, 1}, 1, flags);
}

int hipFreeArray(void *array)
{
    return done(driver_free(array));
}

int hipFreeMipmappedArray(void *array)
{
    return done(driver_free(array));
}

int hipGetProcAddress(const char *name, void **out, int version, uint64_t flags, int *status)
{
    return look_up(name, out);
}

#endif
