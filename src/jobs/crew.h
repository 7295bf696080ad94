/* The runner's stewards: starting them, their orders and reports, and their ends. */
#ifndef JOBS_CREW_H
#define JOBS_CREW_H

#include <uv.h>

#include "jobs/steward.h"
#include "util/list.h"

enum member_state {
    MEMBER_IDLE,
    MEMBER_SEEKING, /* it has a step, and waits for a CPU slot */
    MEMBER_WORKING,
    MEMBER_RETIRED, /* it takes no more orders */
};

struct member {
    struct list link;
    struct crew *crew;
    enum member_state state;
    bool dismissed; /* it has been told to end its step, and then itself */
    bool has_exited;
    struct steward_order order;

    uv_process_t process;
    uv_poll_t poll;
    int fd;
    int open_handles;
};

struct crew {
    uv_loop_t *loop;
    const char *folder;
    int lock_fd;
    struct list members;

    /*
     * A steward that ends without a word reports its step as broken, unless it was dismissed. If it
     * was, or has died of SIGTERM, the step is interrupted.
     */
    void (*on_report)(struct member *member, const struct steward_report *report);
};

/* An idle member, who may be new. NULL, with a message, if none can be started. */
struct member *crew_idle_member(struct crew *crew);

void crew_order(struct member *member, const struct steward_order *order);
void crew_dismiss(struct member *member);

static inline bool member_has_step(const struct member *member)
{
    return member->state == MEMBER_SEEKING || member->state == MEMBER_WORKING;
}

#endif
