/* Built as libc10_hip.so, so that the stand-in torch allocates from the library that PyTorch does.
 */
#include "api.h"

EXPORT int c10_allocate(void **out, size_t size)
{
    volatile int status = hipMalloc(out, size); /* no tail call: this frame must be on the stack */

    return status;
}
