#ifndef UTIL_DESCRIPTORS_H
#define UTIL_DESCRIPTORS_H

void descriptors_close_from(int first);

/* Points a descriptor at /dev/null. */
void descriptors_silence(int fd);

#endif
