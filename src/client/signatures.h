#ifndef CLIENT_SIGNATURES_H
#define CLIENT_SIGNATURES_H

#include <stdbool.h>

/* True if a failure's text says that the GPU ran out of memory. */
bool signatures_out_of_memory(const char *text);

#endif
