#ifndef SUPERVISE_PRELOAD_CHECK_H
#define SUPERVISE_PRELOAD_CHECK_H

/* Why the loader would not preload the gate into this command, such as "is setuid"; else NULL. */
const char *preload_check(const char *command);

#endif
