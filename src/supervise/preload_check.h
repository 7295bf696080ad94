#pragma once

/* Why the loader would not preload the gate into this command, such as "is setuid"; else NULL. */
const char *preload_check(const char *command);
