/* Where ROCm's libraries are. */
#pragma once

/*
 * Loads a library, given its name without ".so", from the first of: ROCM_PATH, the active Python
 * environment, the one that gpugate is installed in, the loader's own path, /opt/rocm. The
 * environments go before the system, since theirs is the ROCm that the tests use.
 */
int rocm_load(const char *name, void **library);
