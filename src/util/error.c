#include "util/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[ERROR_MESSAGE_MAX];

static void describe(const char *format, va_list arguments)
{
    char fresh[sizeof message];

    vsnprintf(fresh, sizeof fresh, format, arguments);
    memcpy(message, fresh, strlen(fresh) + 1);
}

void error_describe(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    describe(format, arguments);
    va_end(arguments);
}

void error_describe_errno(const char *format, ...)
{
    int cause = errno;
    char scratch[128];
    va_list arguments;

    va_start(arguments, format);
    describe(format, arguments);
    va_end(arguments);
    error_describe("%s: %s", message, strerror_r(cause, scratch, sizeof scratch));
    errno = cause;
}

const char *error_message(void)
{
    return message;
}

const char *gpugate_last_error(void)
{
    return message;
}

const char *gpugate_strerror(int code)
{
    switch (code) {
#define ERROR_CASE(name, value, text) \
    case (value):                     \
        return (text);
        GPUGATE_ERRORS(ERROR_CASE)
#undef ERROR_CASE
    default:
        return code == 0 ? "success" : "unknown error";
    }
}
