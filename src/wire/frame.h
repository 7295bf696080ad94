/* Writing and reading the frames that protocol.h describes. No I/O. */
#pragma once

#include "util/basics.h"
#include "wire/protocol.h"

#define WIRE_HEADER_BYTES 10

/* A growing buffer, which starts zeroed. After a failed allocation, further writes do nothing. */
struct wire_buffer {
    unsigned char *data;
    size_t length, capacity;
    bool failed;
};

/* A sequence of well-formed fields, or a single value. A view does not own its bytes. */
struct wire_view {
    const unsigned char *data;
    size_t length;
};

struct wire_frame {
    enum wire_type type;
    uint32_t id;
    struct wire_view fields;
};

/* Returns space for `extra` bytes past the end, or NULL. The caller adds to the length. */
unsigned char *wire_reserve(struct wire_buffer *buffer, size_t extra);
void wire_consume(struct wire_buffer *buffer, size_t length);
void wire_free(struct wire_buffer *buffer);

/* Empties the buffer and starts a frame in it. */
void wire_begin(struct wire_buffer *buffer, enum wire_type type);
void wire_put_number(struct wire_buffer *buffer, enum wire_tag tag, int64_t value);
void wire_put_text(struct wire_buffer *buffer, enum wire_tag tag, const char *text);
size_t wire_open_record(struct wire_buffer *buffer, enum wire_tag tag);
void wire_close_record(struct wire_buffer *buffer, size_t opened);

/* Completes the header. May be called again, to send the same frame under another id. */
int wire_finish(struct wire_buffer *buffer, uint32_t id);

/* Returns the size of the frame at `data`, 0 if it has not all arrived, or an error. */
int wire_parse(const unsigned char *data, size_t length, struct wire_frame *frame);

/* Advances `fields` past the next one with this tag and gives its value. False at the end. */
bool wire_next(struct wire_view *fields, enum wire_tag tag, struct wire_view *value);

#define WIRE_EACH(value, fields, tag) \
    for (struct wire_view value, value##_rest = (fields); wire_next(&value##_rest, tag, &(value));)

/* A value of the wrong shape reads as 0 or "", as does an absent field. */
int64_t wire_as_number(struct wire_view value);
const char *wire_as_text(struct wire_view value);
int64_t wire_number(struct wire_view fields, enum wire_tag tag);
const char *wire_text(struct wire_view fields, enum wire_tag tag);
