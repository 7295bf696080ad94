/*
 * Changes scripts a frame at a time. Changing bytes at random would break nearly every length, and
 * so rarely get past the parser.
 */
#include "fuzz.h"
#include "script.h"
#include "wire/frame.h"

#define PICK(array) ((array)[below(COUNT_OF(array))])
#define TAG(name) WIRE_TAG_##name
#define IDENTITY TAG(RUN), TAG(OUTER_RUN), TAG(OWN_LANE), TAG(LANE), TAG(FLAGS), TAG(PROJECT)
#define TERMS TAG(MAX_WAIT_MS), TAG(LIMIT), TAG(WORKSPACE_BYTES)
#define ENDING TAG(OUTCOME), TAG(TEXT), TAG(FINAL)
#define SIZE TAG(BYTES), TAG(PARTS_PER_MILLION)
#define TAGS_MAX 20

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

struct shape {
    int kind; /* a frame's type, or a record's tag */
    enum wire_tag tags[TAGS_MAX];
};

/* Those that matter most are here more than once. */
static const struct shape frames[] = {
    {WIRE_HELLO, {TAG(VERSION), IDENTITY, TAG(NAME)}},
    {WIRE_HELLO,
     {TAG(VERSION), IDENTITY, TAG(NAME), TERMS, TAG(SLOT), TAG(TASK), TAG(AMOUNT), TAG(AMOUNT),
      TAG(CHOICE), TAG(GPU)}},
    {WIRE_JOIN, {IDENTITY, TAG(NAME), TERMS}},
    {WIRE_TASK_BEGIN, {TAG(NAME), TAG(FLAGS)}},
    {WIRE_TASK_BEGIN, {TAG(NAME), TAG(FLAGS), TERMS}},
    {WIRE_TASK_CHECK, {ENDING}},
    {WIRE_TASK_END, {ENDING, TAG(FRAMEWORK_BYTES), TAG(COMPILE_MS), TAG(SHARED_BYTES)}},
    {WIRE_ACQUIRE, {TAG(AMOUNT)}},
    {WIRE_ACQUIRE, {TAG(KIND), TAG(FLAGS), TAG(REFUSALS), TAG(AMOUNT), TAG(AMOUNT)}},
    {WIRE_ACQUIRE, {TAG(KIND), TAG(FLAGS), TAG(CHOICE)}},
    {WIRE_USAGE, {TAG(AMOUNT)}},
    {WIRE_FREE_MEMORY, {TAG(AMOUNT)}},
    {WIRE_STATUS, {0}},
    {WIRE_RUN_SUMMARY, {TAG(JSON)}},
    {WIRE_INTERRUPT, {0}},
    {WIRE_PLAN, {TAG(GROUP), TAG(GROUP), TAG(GROUP), TAG(LAST)}},
    {WIRE_NEXT, {0}},
    {WIRE_HISTORY_LIST, {TAG(PROJECT), TAG(PATTERN), TAG(RUN), TAG(CURSOR)}},
    {WIRE_HISTORY_FORGET, {TAG(PROJECT), TAG(PATTERN)}},
    {WIRE_HISTORY_IMPORT, {TAG(PROJECT), TAG(JSON), TAG(JSON)}},
    {WIRE_SLOT, {TAG(FLAGS), TAG(PRIORITY), TAG(INDEX), TAG(COUNT)}},
    {WIRE_NOTE, {TAG(FAILURE_KIND)}},
    {WIRE_JUDGE_LOST_TASK, {TAG(NAME), ENDING, TAG(GPU)}},
    {WIRE_WATCH, {TAG(AMOUNT), TAG(AMOUNT)}},
    {WIRE_AWAIT_NOTICE, {0}},
    {WIRE_RUN_RECORD, {TAG(INDEX), TAG(RUN), TAG(CURSOR)}},
    {WIRE_RUN_LIST, {0}},
    {SCRIPT_CLOSE, {0}},
    {SCRIPT_TIME, {0}},
    {SCRIPT_TIME, {TAG(WAITED_MS)}},
    {SCRIPT_TIME, {TAG(WAITED_MS)}},
    {SCRIPT_USE, {TAG(INDEX), TAG(BYTES), TAG(FLAGS)}},
    {SCRIPT_PROCESS, {TAG(INDEX), TAG(BYTES)}},
    {SCRIPT_CHECKUP, {TAG(INDEX), TAG(OUTCOME)}},
    {SCRIPT_HOST, {TAG(BYTES)}},
};

static const struct shape records[] = {
    {TAG(TASK), {TAG(NAME), TAG(FLAGS), TAG(ATTEMPT), TAG(AGAIN)}},
    {TAG(AMOUNT),
     {TAG(GPU), TAG(HEAP), SIZE, TAG(HELD_BYTES), TAG(FLOOR_BYTES), TAG(RESERVED_BYTES),
      TAG(CONTEXT), TAG(FLAGS)}},
    {TAG(GROUP), {TAG(INDEX), TAG(LOCALITY), TAG(ORDERED), TAG(NAME), TAG(NAME)}},
    {TAG(CHOICE), {TAG(COUNT), TAG(GPU), TAG(GPU), TAG(GPU), TAG(HEAP), SIZE}},
    {TAG(LIMIT), {SIZE}},
};

static uint64_t random_state;

static size_t below(size_t count)
{
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (size_t)(random_state >> 33) % count;
}

static int64_t number_for(enum wire_tag tag)
{
    static const int64_t extremes[] = {-1, INT64_MIN, INT64_MAX, INT32_MAX, BYTES_MAX, -GIB, 65};
    static const int64_t sizes[] = {0,       1,        MIB,      200 * MIB, GIB,     3 * GIB,
                                    7 * GIB, 12 * GIB, 16 * GIB, 23 * GIB,  25 * GIB};
    static const int64_t times_ms[] = {5, 60, 300, 1100, 2500, 6000, 11000, 61000, 700000};

    if (below(24) == 0)
        return PICK(extremes);
    switch (tag) {
    case TAG(BYTES):
    case TAG(HELD_BYTES):
    case TAG(FLOOR_BYTES):
    case TAG(RESERVED_BYTES):
    case TAG(WORKSPACE_BYTES):
    case TAG(FRAMEWORK_BYTES):
    case TAG(SHARED_BYTES):
        return PICK(sizes);
    case TAG(WAITED_MS):
    case TAG(MAX_WAIT_MS):
    case TAG(COMPILE_MS):
        return PICK(times_ms);
    case TAG(PARTS_PER_MILLION):
        return below(4) ? 0 : (int64_t)below(5) * 250000;
    case TAG(FLAGS):
        return (int64_t)(below(128) & (below(128) | 10));
    case TAG(HEAP):
        return below(4) ? 0 : (int64_t)below(3);
    case TAG(VERSION):
    case TAG(COUNT):
        return 1 + (below(4) == 0);
    case TAG(LANE):
    case TAG(OWN_LANE):
        return (int64_t)below(SCRIPT_PEERS);
    default:
        return (int64_t)below(4);
    }
}

/* NULL if the field is not text. */
static const char *text_for(enum wire_tag tag)
{
    static const char *const names[] = {"t[1]", "t[2]", "t[3]", "u", "", "\xff\033["};
    static const char *const failures[] = {
        "",         "HIP out of memory",       "Memory access fault by GPU",
        "GPU Hang", "invalid device function", "uses too much shared data"};
    static const char *const lines[] = {
        "{\"test\":\"t[1]\",\"ms\":90,\"events\":[[0,1073741824],[50,8589934592]]}",
        "{\"test\":\"u\",\"ms\":9000,\"events\":[],\"peak_bytes\":24000000000}",
        "{\"test\":\"t[2]\",\"ms\":281474976710656,\"events\":[[0,281474976710656]]}",
    };

    switch (tag) {
    case TAG(GPU):
        return script_gpus[below(2) ? 0 : below(SCRIPT_GPUS)];
    case TAG(PROJECT):
        return below(8) ? "p" : PICK(names);
    case TAG(NAME):
    case TAG(PATTERN):
        return PICK(names);
    case TAG(TEXT):
        return PICK(failures);
    case TAG(JSON):
        return below(4) ? PICK(lines) : NULL;
    default:
        return NULL;
    }
}

static void put_fields(struct wire_buffer *out, const struct shape *shape);

static void put_field(struct wire_buffer *out, enum wire_tag tag)
{
    const char *text = text_for(tag);

    for (size_t i = 0; i < COUNT_OF(records); i++) {
        if (records[i].kind == (int)tag) {
            size_t record = wire_open_record(out, tag);

            put_fields(out, &records[i]);
            wire_close_record(out, record);
            return;
        }
    }
    if (text)
        wire_put_text(out, tag, text);
    else
        wire_put_number(out, tag, number_for(tag));
}

static void put_fields(struct wire_buffer *out, const struct shape *shape)
{
    for (const enum wire_tag *tag = shape->tags; *tag; tag++)
        if (below(6))
            put_field(out, *tag);
}

static uint32_t random_id(void)
{
    return (uint32_t)below(below(2) ? 3 : SCRIPT_PEERS) | (below(8) ? 0 : SCRIPT_SAME_TURN) |
           (below(16) ? 0 : SCRIPT_POSTED);
}

/* Where a frame starts, or where the last that is whole ends. */
static size_t random_boundary(const uint8_t *data, size_t size)
{
    struct wire_frame frame;
    size_t chosen = 0;
    size_t at = 0;
    int length;

    for (size_t count = 2; (length = wire_parse(data + at, size - at, &frame)) > 0; count++) {
        at += (size_t)length;
        chosen = below(count) ? chosen : at;
    }
    return chosen;
}

/* Makes a new frame, or the old one from another peer, or the same with its bytes disturbed. */
static void make_frame(struct wire_buffer *out, const struct wire_frame *old)
{
    const struct shape *shape = &PICK(frames);

    wire_begin(out, old ? old->type : (enum wire_type)shape->kind);
    if (!old) {
        put_fields(out, shape);
    } else {
        size_t length = old->fields.length;
        unsigned char *copy = memcpy(wire_reserve(out, length), old->fields.data, length);

        out->length += length && below(2) ? LLVMFuzzerMutate(copy, length, length) : length;
    }
    xalloc_check(wire_finish(out, old && below(2) ? old->id : random_id()) == 0);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    struct wire_buffer added = {0};
    struct wire_frame old;

    random_state = seed;
    if (below(32) == 0)
        return LLVMFuzzerMutate(data, size, max_size);

    size_t from = random_boundary(data, size);
    size_t old_length = (size_t)max64(wire_parse(data + from, size - from, &old), 0);
    size_t removed = below(3) ? 0 : old_length;
    size_t at = removed ? from : random_boundary(data, size);

    if (!removed || below(3))
        make_frame(&added, old_length && below(3) == 0 ? &old : NULL);
    if (size - removed + added.length <= max_size) {
        memmove(data + at + added.length, data + at + removed, size - at - removed);
        if (added.length)
            memcpy(data + at, added.data, added.length);
        size += added.length - removed;
    }
    wire_free(&added);
    return size;
}

/* The start of one script, and the end of another. */
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *out, size_t max_size, unsigned seed)
{
    random_state = seed;

    size_t head = random_boundary(first, (size_t)min64((int64_t)first_size, (int64_t)max_size));
    size_t from = random_boundary(second, second_size);
    size_t tail = (size_t)min64((int64_t)(second_size - from), (int64_t)(max_size - head));

    memcpy(out, first, head);
    memcpy(out + head, second + from, tail);
    return head + tail;
}
