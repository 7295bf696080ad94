/* The advice for a child that has failed, which depends on how it failed. */
#pragma once

#include "doctor/timed_child.h"

#define FIX_REPORT "report it to gpugate, with the output of `gpugate doctor --json`"
#define FIX_INSTALL "install gpugate again, with its bin and lib side by side"
#define FIX_SLOW "on a slow machine raise --timeout"
#define FIX_VERSION "install the version that goes with the driver and supports the card"
#define FIX_CRASH FIX_VERSION ", and take any other library out of LD_PRELOAD"
#define FIX_HANG \
    "see what `sudo dmesg` says of the driver, since a hung GPU needs a reset; " FIX_SLOW

/* What a check advises. The other failures have the same advice in every check. */
struct fixes {
    const char *error;
    const char *crash; /* or an exit that was not expected */
    const char *timeout;
};

const char *fixes_choose(const struct fixes *fixes, enum child_failure failure);
