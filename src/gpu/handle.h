/* libuv handles on the heap, for an owner that may need a new one before the old one closes. */
#pragma once

#include <stdlib.h>
#include <uv.h>

static inline void handle_on_closed(uv_handle_t *handle)
{
    free(handle);
}

/* Closes and frees a handle of any type. NULL is allowed. */
static inline void handle_release(void *handle)
{
    if (handle)
        uv_close(handle, handle_on_closed);
}
