/* Built as libc10_hip.so, so that the stand-in torch allocates from the library that PyTorch does.
 */
#include "api.h"

#define PIECE_BYTES ((size_t)256 << 20)
#define PIECES_MAX 1024

EXPORT int c10_allocate(void **out, size_t size)
{
    volatile int status = hipMalloc(out, size); /* no tail call: this frame must be on the stack */

    return status;
}

/* As with expandable segments: all the pieces are created first, and given back if one fails. */
EXPORT int c10_expand(void **out, size_t size)
{
    static char *address = (char *)0x700000000000;
    void *pieces[PIECES_MAX];
    properties where = {.type = 1, .location_type = 1};
    size_t count = 0;
    int status = hipGetDevice(&where.location_id);

    while (status == OK && count < PIECES_MAX && count * PIECE_BYTES < size)
        if ((status = hipMemCreate(&pieces[count], PIECE_BYTES, &where, 0)) == OK)
            count++;
    *out = address;
    for (size_t i = 0; i < count; i++, address += PIECE_BYTES) {
        if (status == OK)
            hipMemMap(address, PIECE_BYTES, 0, pieces[i], 0);
        hipMemRelease(pieces[i]);
    }
    return status;
}
