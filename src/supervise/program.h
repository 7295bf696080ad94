#ifndef SUPERVISE_PROGRAM_H
#define SUPERVISE_PROGRAM_H

/* Why the loader would not preload the gate into this command, such as "is setuid"; else NULL. */
const char *program_obstacle(const char *command);

#endif
