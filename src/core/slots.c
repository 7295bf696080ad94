#include "core/slots.h"

#include "core/answer.h"
#include "core/core.h"
#include "core/policy/cpu_slots.h"
#include "core/usage.h"

void core_slot_request(const struct core *core, struct core_client *client,
                       const struct core_slot_spec *spec)
{
    client->lane->slot = (struct lane_slot){
        .state = SLOT_WANTED, .client = client, .spec = *spec, .since_ms = core->now_ms};
}

void core_slot_release(struct core_client *client)
{
    if (client->lane->slot.client == client)
        client->lane->slot = (struct lane_slot){0};
}

void slots_pass(struct core *core)
{
    for (struct core_lane *lane; core_is_open(core) && (lane = cpu_slots_choose(core));) {
        struct lane_slot *slot = &lane->slot;

        slot->state = SLOT_HELD;
        slot->since_ms = core->now_ms;
        usage_note_start(core, slot->client);
        lane->run->served_serial = ++core->serial;
        answer_post(core, (struct core_decision){.client = slot->client,
                                                 .id = slot->spec.id,
                                                 .answer = WIRE_GRANTED,
                                                 .pool = -1});
    }
}
