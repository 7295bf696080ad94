#include "doctor/fixes.h"

const char *fixes_choose(const struct fixes *fixes, enum child_failure failure)
{
    switch (failure) {
    case CHILD_NOT_STARTED:
        return "raise the limits on processes and open files (`ulimit -a`), or free some memory";
    case CHILD_KILLED:
        return "see whether the host or this container ran out of memory, and try again";
    case CHILD_GAVE_ERROR:
        return fixes->error;
    case CHILD_TIMED_OUT:
        return fixes->timeout;
    case CHILD_EXITED:
    case CHILD_CRASHED:
        break;
    }
    return fixes->crash;
}
