/*
 * The one way to fail: return a negative GPUGATE_E* code, having left the cause and the way out in
 * a per-thread message.
 */
#pragma once

#include <gpugate.h>

#define ERROR_MESSAGE_MAX 1024

/* Sets the message, which may quote error_message(). */
void error_describe(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Sets the message to the text, a colon and the description of errno. */
void error_describe_errno(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Macros, so that the compiler and the analyzer see which code comes back. */
#define error_set(code, ...) (error_describe(__VA_ARGS__), (code))
#define error_system(...) (error_describe_errno(__VA_ARGS__), GPUGATE_ESYSTEM)

const char *error_message(void);
