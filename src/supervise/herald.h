#ifndef SUPERVISE_HERALD_H
#define SUPERVISE_HERALD_H

/* From now on, a thread says on stderr what this process's run is waiting for, if it waits long. */
void herald_start(void);

#endif
