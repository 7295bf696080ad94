#include "report/keys.h"

#include <string.h>

#include "util/basics.h"

#define ESCAPE '\033'

/* xterm has two forms, by its mode. Home and End differ again in tmux and in rxvt. */
static const struct key known_keys[] = {
    {"q", .quits = true},
    {"Q", .quits = true},
    {"k", .move = SCROLL_UP},
    {"\033[A", .move = SCROLL_UP},
    {"\033OA", .move = SCROLL_UP},
    {"j", .move = SCROLL_DOWN},
    {"\033[B", .move = SCROLL_DOWN},
    {"\033OB", .move = SCROLL_DOWN},
    {"\033[5~", .move = SCROLL_PAGE_UP},
    {"\033[6~", .move = SCROLL_PAGE_DOWN},
    {"\033[H", .move = SCROLL_HOME},
    {"\033OH", .move = SCROLL_HOME},
    {"\033[1~", .move = SCROLL_HOME},
    {"\033[7~", .move = SCROLL_HOME},
    {"\033[F", .move = SCROLL_END},
    {"\033OF", .move = SCROLL_END},
    {"\033[4~", .move = SCROLL_END},
    {"\033[8~", .move = SCROLL_END},
};

/* A sequence is an escape, [ or O, any digits and signs, and a letter or a tilde. */
const struct key *keys_add(struct keys *keys, char byte)
{
    bool opens = keys->length == 1 && (byte == '[' || byte == 'O');
    bool is_parameter = keys->length > 1 && byte >= ' ' && byte < '@';

    if (byte == ESCAPE || (keys->length == 1 && !opens))
        keys->length = 0;
    if (keys->length < (int)sizeof keys->bytes - 1)
        keys->bytes[keys->length++] = byte;
    if (byte == ESCAPE || opens || is_parameter)
        return NULL;
    keys->bytes[keys->length] = '\0';
    keys->length = 0;
    for (size_t i = 0; i < COUNT_OF(known_keys); i++)
        if (strcmp(keys->bytes, known_keys[i].bytes) == 0)
            return &known_keys[i];
    return NULL;
}
