/*
 * The part of HIP and of the CUDA driver API that the test programs call.
 * Declared apart from the gate's own declarations, so that a slip in either shows.
 *
 * API(hip name, CUDA name) picks by whether EMULATE_CUDA is defined.
 */
#pragma once

#include "driver.h"

#ifdef EMULATE_CUDA
#define API(hip, cuda) cuda
#else
#define API(hip, cuda) hip
#endif

typedef struct {
    size_t width, height, depth;
} extent;

typedef struct {
    size_t width, height;
    int format;
    unsigned channels;
} array_2d;

typedef struct {
    size_t width, height, depth;
    int format;
    unsigned channels, flags;
} array_3d;

typedef struct {
    int type, handle_types, location_type, location_id;
    char rest[64];
} properties;

EXPORT int API(hipInit, cuInit)(unsigned flags);
EXPORT int API(hipGetDeviceCount, cuDeviceGetCount)(int *count);
EXPORT int API(hipDeviceGet, cuDeviceGet)(int *device, int ordinal);
EXPORT int API(hipMemcpyHtoD, cuMemcpyHtoD_v2)(void *to, const void *from, size_t size);
EXPORT int API(hipMemcpyDtoH, cuMemcpyDtoH_v2)(void *to, void *from, size_t size);
EXPORT int API(hipModuleLaunchKernel, cuLaunchKernel)(const char *kernel);
EXPORT int API(hipGetDevice, cuCtxGetDevice)(int *device);
EXPORT int API(hipDeviceGetPCIBusId, cuDeviceGetPCIBusId)(char *address, int size, int device);
EXPORT int API(hipMemGetInfo, cuMemGetInfo_v2)(size_t *available, size_t *total);
EXPORT int API(hipModuleLoadData, cuModuleLoadData)(void **module, const size_t *image);
EXPORT int API(hipMalloc, cuMemAlloc_v2)(void **out, size_t size);
EXPORT int API(hipFree, cuMemFree_v2)(void *pointer);
EXPORT int API(hipMemAllocPitch, cuMemAllocPitch_v2)(void **out, size_t *pitch, size_t width,
                                                     size_t height, unsigned element);
EXPORT int API(hipArrayCreate, cuArrayCreate_v2)(void **out, const array_2d *array);
EXPORT int API(hipArray3DCreate, cuArray3DCreate_v2)(void **out, const array_3d *array);
EXPORT int API(hipArrayDestroy, cuArrayDestroy)(void *array);
EXPORT int API(hipMipmappedArrayCreate, cuMipmappedArrayCreate)(void **out, const array_3d *array,
                                                                unsigned levels);
EXPORT int API(hipMipmappedArrayDestroy, cuMipmappedArrayDestroy)(void *array);
EXPORT int API(hipMallocAsync, cuMemAllocAsync)(void **out, size_t size, void *stream);
EXPORT int API(hipMallocFromPoolAsync, cuMemAllocFromPoolAsync)(void **out, size_t size, void *pool,
                                                                void *stream);
EXPORT int API(hipFreeAsync, cuMemFreeAsync)(void *pointer, void *stream);
EXPORT int API(hipDeviceGetMemPool, cuDeviceGetMemPool)(void **pool, int device);
EXPORT int API(hipMemPoolCreate, cuMemPoolCreate)(void **pool, const properties *where);
EXPORT int API(hipMemPoolDestroy, cuMemPoolDestroy)(void *pool);
EXPORT int API(hipMemPoolTrimTo, cuMemPoolTrimTo)(void *pool, size_t keep);
EXPORT int API(hipMemPoolGetAttribute, cuMemPoolGetAttribute)(void *pool, int which, void *value);
EXPORT int API(hipMemPoolSetAttribute, cuMemPoolSetAttribute)(void *pool, int which, void *value);
EXPORT int API(hipStreamSynchronize, cuStreamSynchronize)(void *stream);
EXPORT int API(hipStreamBeginCapture, cuStreamBeginCapture_v2)(void *stream, int mode);
EXPORT int API(hipStreamEndCapture, cuStreamEndCapture)(void *stream, void **graph);
EXPORT int API(hipMemCreate, cuMemCreate)(void **out, size_t size, const void *where,
                                          uint64_t flags);
EXPORT int API(hipMemRelease, cuMemRelease)(void *handle);
EXPORT int API(hipMemMap, cuMemMap)(void *address, size_t size, size_t offset, void *handle,
                                    uint64_t flags);
EXPORT int API(hipMemUnmap, cuMemUnmap)(void *address, size_t size);
EXPORT int API(hipMemRetainAllocationHandle, cuMemRetainAllocationHandle)(void **out,
                                                                          void *address);

#ifdef EMULATE_CUDA

EXPORT int cuGetErrorName(int status, const char **name);
EXPORT int cuDevicePrimaryCtxRetain(void **context, int device);
EXPORT int cuDevicePrimaryCtxRelease_v2(int device);
EXPORT int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active);
EXPORT int cuCtxCreate_v2(void **context, unsigned flags, int device);
EXPORT int cuCtxCreate_v4(void **context, void *parameters, unsigned flags, int device);
EXPORT int cuCtxDestroy_v2(void *context);
EXPORT int cuCtxSetCurrent(void *context);
EXPORT int cuCtxGetCurrent(void **context);
EXPORT int cuDriverGetVersion(int *version);
EXPORT int cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags,
                               int *status);

#else

typedef struct {
    int x, y, z, w, kind;
} channels;

typedef struct {
    void *pointer;
    size_t pitch, width, height;
} pitched;

/* hipMemAllocationProp as HIP 5.2 has it. */
typedef struct {
    unsigned char compression;
    int location_type, location_id, handle_type, type;
    char rest[16];
} early_properties;

EXPORT const char *hipGetErrorName(int status);
EXPORT int hipSetDevice(int device);
EXPORT int hipDeviceReset(void);
EXPORT int hipStreamQuery(void *stream);
EXPORT int hipStreamCreate(void **stream);
EXPORT int hipMemAddressReserve(void **out, size_t size, size_t alignment, void *wanted,
                                uint64_t flags);
EXPORT int hipGetLastError(void);
EXPORT int hipRuntimeGetVersion(int *version);
EXPORT int hipExtMallocWithFlags(void **out, size_t size, unsigned flags);
EXPORT int hipMallocPitch(void **out, size_t *pitch, size_t width, size_t height);
EXPORT int hipMalloc3D(pitched *out, extent size);
EXPORT int hipMallocArray(void **out, const channels *format, size_t width, size_t height,
                          unsigned flags);
EXPORT int hipMalloc3DArray(void **out, const channels *format, extent size, unsigned flags);
EXPORT int hipMallocMipmappedArray(void **out, const channels *format, extent size, unsigned levels,
                                   unsigned flags);
EXPORT int hipFreeArray(void *array);
EXPORT int hipFreeMipmappedArray(void *array);
EXPORT int hipGetProcAddress(const char *name, void **out, int version, uint64_t flags,
                             int *status);

#endif
