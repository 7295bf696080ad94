#include "wire/frame.h"

#include <stdlib.h>
#include <string.h>

#include "util/error.h"

#define FIELD_HEADER_BYTES 6

static void store(unsigned char *at, uint64_t value, int width)
{
    for (int i = 0; i < width; i++)
        at[i] = (unsigned char)(value >> (8 * i));
}

static uint64_t load(const unsigned char *at, int width)
{
    uint64_t value = 0;

    for (int i = 0; i < width; i++)
        value |= (uint64_t)at[i] << (8 * i);
    return value;
}

unsigned char *wire_reserve(struct wire_buffer *buffer, size_t extra)
{
    if (buffer->failed)
        return NULL;
    if (!buffer->data || buffer->capacity - buffer->length < extra) {
        size_t capacity = 2 * buffer->length + extra + 256;
        unsigned char *data = realloc(buffer->data, capacity);

        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    return buffer->data + buffer->length;
}

void wire_consume(struct wire_buffer *buffer, size_t length)
{
    buffer->length -= length;
    if (buffer->length)
        memmove(buffer->data, buffer->data + length, buffer->length);
}

void wire_free(struct wire_buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct wire_buffer){0};
}

void wire_begin(struct wire_buffer *buffer, enum wire_type type)
{
    buffer->length = 0;
    buffer->failed = false;

    unsigned char *header = wire_reserve(buffer, WIRE_HEADER_BYTES);

    if (!header)
        return;
    store(header + 4, type, 2);
    buffer->length = WIRE_HEADER_BYTES;
}

static void put_field(struct wire_buffer *buffer, enum wire_tag tag, const void *value,
                      size_t length)
{
    unsigned char *field = wire_reserve(buffer, FIELD_HEADER_BYTES + length);

    if (!field)
        return;
    store(field, tag, 2);
    store(field + 2, length, 4);
    memcpy(field + FIELD_HEADER_BYTES, value, length);
    buffer->length += FIELD_HEADER_BYTES + length;
}

void wire_put_number(struct wire_buffer *buffer, enum wire_tag tag, int64_t value)
{
    unsigned char bytes[8];

    store(bytes, (uint64_t)value, sizeof bytes);
    put_field(buffer, tag, bytes, sizeof bytes);
}

void wire_put_text(struct wire_buffer *buffer, enum wire_tag tag, const char *text)
{
    put_field(buffer, tag, text, strlen(text) + 1);
}

size_t wire_open_record(struct wire_buffer *buffer, enum wire_tag tag)
{
    put_field(buffer, tag, "", 0);
    return buffer->length;
}

void wire_close_record(struct wire_buffer *buffer, size_t opened)
{
    if (!buffer->failed)
        store(buffer->data + opened - 4, buffer->length - opened, 4);
}

int wire_finish(struct wire_buffer *buffer, uint32_t id)
{
    if (buffer->failed)
        return error_set(GPUGATE_ESYSTEM, "out of host memory");
    if (buffer->length > WIRE_FRAME_MAX)
        return error_set(GPUGATE_EINVAL, "a message of %zu bytes is over the limit of %d",
                         buffer->length, WIRE_FRAME_MAX);
    store(buffer->data, buffer->length - WIRE_HEADER_BYTES, 4);
    store(buffer->data + 6, id, 4);
    return 0;
}

/* Takes the first field off `fields`. False if there is none, or only part of one. */
static bool take_field(struct wire_view *fields, unsigned *tag, struct wire_view *value)
{
    if (fields->length < FIELD_HEADER_BYTES)
        return false;

    size_t length = load(fields->data + 2, 4);

    if (length > fields->length - FIELD_HEADER_BYTES)
        return false;
    *tag = (unsigned)load(fields->data, 2);
    *value = (struct wire_view){fields->data + FIELD_HEADER_BYTES, length};
    fields->data += FIELD_HEADER_BYTES + length;
    fields->length -= FIELD_HEADER_BYTES + length;
    return true;
}

int wire_parse(const unsigned char *data, size_t length, struct wire_frame *frame)
{
    if (length < WIRE_HEADER_BYTES)
        return 0;

    size_t size = WIRE_HEADER_BYTES + load(data, 4);

    if (size > WIRE_FRAME_MAX)
        return error_set(GPUGATE_EPROTOCOL, "a frame of %zu bytes is over the limit of %d", size,
                         WIRE_FRAME_MAX);
    if (length < size)
        return 0;
    frame->type = (enum wire_type)load(data + 4, 2);
    frame->id = (uint32_t)load(data + 6, 4);
    frame->fields = (struct wire_view){data + WIRE_HEADER_BYTES, size - WIRE_HEADER_BYTES};

    struct wire_view rest = frame->fields;
    struct wire_view value;
    unsigned tag;

    while (take_field(&rest, &tag, &value))
        continue;
    if (rest.length)
        return error_set(GPUGATE_EPROTOCOL, "a field runs past the end of its frame");
    return (int)size;
}

bool wire_next(struct wire_view *fields, enum wire_tag tag, struct wire_view *value)
{
    unsigned found;

    while (take_field(fields, &found, value))
        if (found == tag)
            return true;
    return false;
}

int64_t wire_as_number(struct wire_view value)
{
    return value.length == 8 ? (int64_t)load(value.data, 8) : 0;
}

const char *wire_as_text(struct wire_view value)
{
    return value.length && value.data[value.length - 1] == '\0' ? (const char *)value.data : "";
}

int64_t wire_number(struct wire_view fields, enum wire_tag tag)
{
    struct wire_view value;

    return wire_next(&fields, tag, &value) ? wire_as_number(value) : 0;
}

const char *wire_text(struct wire_view fields, enum wire_tag tag)
{
    struct wire_view value;

    return wire_next(&fields, tag, &value) ? wire_as_text(value) : "";
}
