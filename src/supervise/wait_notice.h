#ifndef SUPERVISE_WAIT_NOTICE_H
#define SUPERVISE_WAIT_NOTICE_H

/* From now on, a thread says on stderr what this process's run is waiting for, if it waits long. */
void wait_notice_start(void);

#endif
