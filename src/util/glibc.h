/*
 * Included first in every object of the two shared libraries. glibc 2.34 moved these functions
 * from libdl and libpthread into libc under a new symbol version; asking for the first version
 * keeps a library that was built on a new system loadable on glibc 2.28.
 */
#pragma once

#if defined(__x86_64__)
#define GLIBC_FIRST "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define GLIBC_FIRST "GLIBC_2.17"
#else
#error "gpugate supports x86-64 and AArch64"
#endif

/* A sanitizer's runtime only intercepts the current versions. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define GLIBC_PIN(name) __asm__(".symver " #name "," #name "@" GLIBC_FIRST)
GLIBC_PIN(dladdr);
GLIBC_PIN(dlclose);
GLIBC_PIN(dlerror);
GLIBC_PIN(dlopen);
GLIBC_PIN(dlvsym);
GLIBC_PIN(pthread_create);
GLIBC_PIN(pthread_detach);
GLIBC_PIN(pthread_once);
GLIBC_PIN(pthread_sigmask);
#endif
