#ifndef UTIL_LOG_H
#define UTIL_LOG_H

/* Writes "gpugate: ...\n" to stderr in one piece, without touching stdio or errno. */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
