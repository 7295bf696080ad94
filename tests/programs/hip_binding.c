/*
 * Calls one HIP function of each family, and prints its name, the library that it is in, and its
 * status. With LINKED it is linked to HIP. Otherwise:
 *
 *     hip_binding dlsym LIBRARY     opens HIP itself
 *     hip_binding plugin LIBRARY    opens a LINKED build of this file, RTLD_LOCAL
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#ifdef LINKED
int hipMalloc(void **out, size_t size);
int hipMallocPitch(void **out, size_t *pitch, size_t width, size_t height);
int hipMallocAsync(void **out, size_t size, void *stream);
int hipMemGetInfo(size_t *available, size_t *total);
int hipFree(void *pointer);
#define FUNCTION(name) ((void *)(name))
#else
#define FUNCTION(name) dlsym(library, #name)
#endif

static void show(const char *name, void *function, int status)
{
    Dl_info origin = {0};

    dladdr(function, &origin);
    printf("%s %s %d\n", name, strrchr(origin.dli_fname, '/') + 1, status);
}

#define CALL(name, parameters, ...) \
    show(#name, FUNCTION(name), ((int(*) parameters)FUNCTION(name))(__VA_ARGS__))

void call_each(void *library)
{
    void *out;
    size_t first;
    size_t second;

    (void)library;
    CALL(hipMalloc, (void **, size_t), &out, 4096);
    CALL(hipMallocPitch, (void **, size_t *, size_t, size_t), &out, &first, 64, 64);
    CALL(hipMallocAsync, (void **, size_t, void *), &out, 4096, NULL);
    CALL(hipMemGetInfo, (size_t *, size_t *), &first, &second);
    CALL(hipFree, (void *), NULL);
}

#ifdef MAIN
int main(int argc, char **argv)
{
    void *library = argc > 2 ? dlopen(argv[2], RTLD_NOW | RTLD_LOCAL) : NULL;

    if (library && strcmp(argv[1], "plugin") == 0)
        ((void (*)(void *))dlsym(library, "call_each"))(NULL);
    else
        call_each(library);
    return 0;
}
#endif
