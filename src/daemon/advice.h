#pragma once

#include "daemon/state.h"

/* A line on what the verdict means for the user, or NULL if it has none. The caller frees it. */
char *advice_for(const struct daemon *daemon, const struct core_verdict_info *info);
