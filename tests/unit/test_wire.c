#include <string.h>

#include <gpugate.h>

#include "suites.h"
#include "wire/frame.h"

START_TEST(the_layout_is_as_documented)
{
    static const unsigned char expected[] = {
        23, 0, 0, 0, 7, 0, 9,   0,   0, 0,             /* 23 bytes of fields, ACQUIRE, id 9 */
        19, 0, 8, 0, 0, 0, 2,   1,   0, 0, 0, 0, 0, 0, /* BYTES 258 */
        17, 0, 3, 0, 0, 0, 'a', 'b', 0,                /* GPU "ab" */
    };
    struct wire_buffer buffer = {0};

    wire_begin(&buffer, WIRE_ACQUIRE);
    wire_put_number(&buffer, WIRE_TAG_BYTES, 258);
    wire_put_text(&buffer, WIRE_TAG_GPU, "ab");
    ck_assert_int_eq(wire_finish(&buffer, 9), 0);
    ck_assert_uint_eq(buffer.length, sizeof expected);
    ck_assert_mem_eq(buffer.data, expected, sizeof expected);
    wire_free(&buffer);
}
END_TEST

START_TEST(records_repeat_and_unknown_tags_are_skipped)
{
    struct wire_buffer buffer = {0};
    struct wire_frame frame;
    int64_t sum = 0;

    wire_begin(&buffer, WIRE_ACQUIRE);
    for (int i = 1; i <= 3; i++) {
        wire_put_text(&buffer, (enum wire_tag)999, "from a later version");

        size_t record = wire_open_record(&buffer, WIRE_TAG_AMOUNT);

        wire_put_number(&buffer, WIRE_TAG_BYTES, -i);
        wire_close_record(&buffer, record);
    }
    wire_finish(&buffer, 1);
    for (size_t length = 0; length < buffer.length; length++)
        ck_assert_int_eq(wire_parse(buffer.data, length, &frame), 0);
    ck_assert_int_eq(wire_parse(buffer.data, buffer.length, &frame), (int)buffer.length);
    WIRE_EACH (amount, frame.fields, WIRE_TAG_AMOUNT)
        sum += wire_number(amount, WIRE_TAG_BYTES);
    ck_assert_int_eq(sum, -6);
    ck_assert_int_eq(wire_number(frame.fields, WIRE_TAG_BYTES), 0);
    ck_assert_str_eq(wire_text(frame.fields, WIRE_TAG_AMOUNT), "");
    wire_free(&buffer);
}
END_TEST

START_TEST(malformed_frames_are_refused)
{
    static const unsigned char huge[] = {0, 0, 0, 127, 7, 0, 1, 0, 0, 0};
    static const unsigned char overrun[] = {7, 0, 0, 0, 7, 0, 1, 0, 0, 0, 19, 0, 8, 0, 0, 0, 1};
    struct wire_frame frame;

    ck_assert_int_eq(wire_parse(huge, sizeof huge, &frame), GPUGATE_EPROTOCOL);
    ck_assert_int_eq(wire_parse(overrun, sizeof overrun, &frame), GPUGATE_EPROTOCOL);
}
END_TEST

void add_wire_tests(TCase *tests)
{
    tcase_add_test(tests, the_layout_is_as_documented);
    tcase_add_test(tests, records_repeat_and_unknown_tags_are_skipped);
    tcase_add_test(tests, malformed_frames_are_refused);
}
