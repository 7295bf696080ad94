#include "core/policy/admission.h"

#include "core/ledger/lane.h"
#include "core/ledger/ledger.h"
#include "core/policy/access.h"
#include "core/policy/blocker.h"

/* The amount that the lane could not have even with the GPU to itself, or NULL. */
static const struct core_amount *hopeless_amount(const struct core *core,
                                                 const struct core_request *request)
{
    const struct core_request_spec *spec = &request->spec;

    EACH_AMOUNT (amount, request) {
        int p = amount->pool;
        int64_t held_bytes = request->client->lane->accounts[p].held_bytes;

        if (amount->bytes > core->pools[p].spec.total_bytes &&
            !(spec->flags & WIRE_REQUEST_OR_LESS))
            return amount;
        if (spec->kind == WIRE_KIND_ALLOCATION && ledger_current(core, p) && core_is_open(core) &&
            held_bytes + amount->bytes > ledger_capacity_bytes(core, p))
            return amount;
    }
    return NULL;
}

static bool exceeds_limit(const struct core *core, const struct core_request *request)
{
    if (request->spec.kind != WIRE_KIND_ALLOCATION)
        return false;
    EACH_AMOUNT (amount, request)
        if (task_exceeds_limit(core, request->client->lane, amount->pool, amount->bytes))
            return true;
    return false;
}

static struct admission answer_now(enum wire_answer answer, const struct core_amount *amount)
{
    return (struct admission){.answer = answer, .amount = amount};
}

struct admission admission_choose(const struct core *core, const struct core_request *request)
{
    const struct core_lane *lane = request->client->lane;
    const struct core_amount *hopeless = hopeless_amount(core, request);
    const struct core_amount *amount = &request->spec.amounts[0];
    enum blocker blocker = blocker_of(core, request);

    if (blocker)
        access_blocker(core, request, &amount);
    if (lane_is_refused(lane))
        return answer_now(WIRE_VICTIM, amount);
    if (hopeless && request->spec.kind == WIRE_KIND_RESERVATION)
        return answer_now(WIRE_TOO_LARGE, hopeless);
    if ((request->spec.flags & WIRE_REQUEST_MAY_TRIM) && (hopeless || exceeds_limit(core, request)))
        return answer_now(WIRE_WOULD_WAIT, amount);
    if (exceeds_limit(core, request))
        return answer_now(WIRE_OVER_LIMIT, amount);
    if (blocker == BLOCKER_QUARANTINE)
        return answer_now(WIRE_QUARANTINED, amount);
    if (hopeless && blocker != BLOCKER_FOREIGN_RERUN)
        return answer_now(WIRE_ASK_DRIVER, hopeless);
    if (request->spec.refusals > REFUSALS_MAX)
        return answer_now(WIRE_GRANTED_WITHOUT_ROOM, amount);
    if (!blocker)
        return answer_now(WIRE_GRANTED, amount);
    if (lane->refusal != WIRE_GRANTED)
        return answer_now(lane->refusal, amount);
    if (request->spec.flags & WIRE_REQUEST_NO_WAIT)
        return answer_now(WIRE_WOULD_WAIT, amount);
    return (struct admission){.blocker = blocker};
}
