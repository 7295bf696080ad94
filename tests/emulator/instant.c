/* A HIP runtime that takes no time, so that what is measured in front of it is the gate alone. */
#include <stdio.h>

#include "api.h"

int hipGetDevice(int *device)
{
    *device = 0;
    return OK;
}

int hipDeviceGetPCIBusId(char *address, int size, int device)
{
    snprintf(address, (size_t)size, "0000:03:00.0");
    return OK;
}

int hipMalloc(void **out, size_t size)
{
    static char block;

    *out = &block;
    return OK;
}

int hipFree(void *pointer)
{
    return OK;
}
