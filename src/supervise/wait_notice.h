#ifndef SUPERVISE_WAIT_NOTICE_H
#define SUPERVISE_WAIT_NOTICE_H

/* Starts a thread that prints what the run is waiting for, whenever a wait is long. */
void wait_notice_start(void);

#endif
