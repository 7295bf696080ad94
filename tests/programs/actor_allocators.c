/* The actor's steps for the stand-in CUDA driver and, with REAL_HIP, for AMD's own HIP. */
#include "actor.h"

#define WIDTH 16384 /* the most that HIP allows an array */
#define CAPTURE_RELAXED 2

static void *stream;

/* Of an array of four floats. */
static size_t rows_for(size_t size)
{
    return size / WIDTH / 16;
}

static int step_element_pitch(size_t size)
{
    void *out;
    size_t pitch;

    return keep(CALL(hipMemAllocPitch, cuMemAllocPitch_v2)(&out, &pitch, 1000, size / 1024, 4),
                &out, CALL(hipFree, cuMemFree_v2));
}

static int step_array(size_t size)
{
    void *out;

    return keep(
        CALL(hipArrayCreate, cuArrayCreate_v2)(&out, &(array_2d){WIDTH, rows_for(size), 0x20, 4}),
        &out, CALL(hipArrayDestroy, cuArrayDestroy));
}

static int step_array_3d(size_t size)
{
    array_3d array = {1024, 1024, size / MIB / 16, 0x20, 4, 0};
    void *out;

    return keep(CALL(hipArray3DCreate, cuArray3DCreate_v2)(&out, &array), &out,
                CALL(hipArrayDestroy, cuArrayDestroy));
}

static int step_mipmap(size_t size)
{
    array_3d array = {WIDTH, rows_for(size) * 3 / 4, 0, 0x20, 4, 0};
    void *out;

    return keep(CALL(hipMipmappedArrayCreate, cuMipmappedArrayCreate)(&out, &array, 6), &out,
                CALL(hipMipmappedArrayDestroy, cuMipmappedArrayDestroy));
}

static int free_async(void *pointer)
{
    int status = CALL(hipFreeAsync, cuMemFreeAsync)(pointer, NULL);

    return status == OK ? step_synchronize(0) : status;
}

static int step_async(size_t size)
{
    void *out;

    return keep(CALL(hipMallocAsync, cuMemAllocAsync)(&out, size, stream), &out, free_async);
}

static int step_from_pool(size_t size)
{
    void *pool;
    void *out;

    CALL(hipMemPoolCreate, cuMemPoolCreate)(&pool, &(properties){1, 0, 1, device, ""});
    return keep(CALL(hipMallocFromPoolAsync, cuMemAllocFromPoolAsync)(&out, size, pool, NULL), &out,
                free_async);
}

/* Makes the device's own pool keep what is freed. */
static int step_hoard(size_t size)
{
    uint64_t threshold = UINT64_MAX;
    void *pool;

    CALL(hipDeviceGetMemPool, cuDeviceGetMemPool)(&pool, device);
    return CALL(hipMemPoolSetAttribute, cuMemPoolSetAttribute)(pool, 4, &threshold);
}

static int step_begin_capture(size_t size)
{
#ifdef REAL_HIP
    FIND(hipStreamCreate)(&stream); /* the null stream cannot be captured */
#endif
    return CALL(hipStreamBeginCapture, cuStreamBeginCapture_v2)(stream, CAPTURE_RELAXED);
}

static int step_end_capture(size_t size)
{
    void *graph;

    return CALL(hipStreamEndCapture, cuStreamEndCapture)(stream, &graph);
}

#ifdef REAL_HIP

static int step_with_flags(size_t size)
{
    void *out;

    return keep(FIND(hipExtMallocWithFlags)(&out, size, 0), &out, FIND(hipFree));
}

static int step_pitch(size_t size)
{
    void *out;
    size_t pitch;

    return keep(FIND(hipMallocPitch)(&out, &pitch, 1000, size / 1024), &out, FIND(hipFree));
}

static int step_3d(size_t size)
{
    pitched out;

    return keep(FIND(hipMalloc3D)(&out, (extent){1024, 1024, size / MIB}), &out.pointer,
                FIND(hipFree));
}

static const channels float4 = {32, 32, 32, 32, 2};

static int step_channel_array(size_t size)
{
    void *out;

    return keep(FIND(hipMallocArray)(&out, &float4, WIDTH, rows_for(size), 0), &out,
                FIND(hipFreeArray));
}

static int step_channel_array_3d(size_t size)
{
    void *out;

    return keep(FIND(hipMalloc3DArray)(&out, &float4, (extent){1024, 1024, size / MIB / 16}, 0),
                &out, FIND(hipFreeArray));
}

static int step_channel_mipmap(size_t size)
{
    void *out;
    extent base = {WIDTH, rows_for(size) * 3 / 4, 0};

    return keep(FIND(hipMallocMipmappedArray)(&out, &float4, base, 6, 0), &out,
                FIND(hipFreeMipmappedArray));
}

#endif

const struct step *allocator_steps(void)
{
    static const struct step steps[] = {
        {"element-pitch", step_element_pitch, true},
        {"array", step_array, true},
        {"array-3d", step_array_3d, true},
        {"mipmap", step_mipmap, true},
        {"async", step_async, true},
        {"from-pool", step_from_pool, true},
        {"hoard", step_hoard, true},
        {"begin-capture", step_begin_capture, true},
        {"end-capture", step_end_capture, true},
#ifdef REAL_HIP
        {"with-flags", step_with_flags, true},
        {"pitch", step_pitch, true},
        {"3d", step_3d, true},
        {"channel-array", step_channel_array, true},
        {"channel-array-3d", step_channel_array_3d, true},
        {"channel-mipmap", step_channel_mipmap, true},
#endif
        {0},
    };

    return steps;
}
