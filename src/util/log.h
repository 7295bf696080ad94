#pragma once

#define LOG_PREFIX "gpugate: "

/* Writes "gpugate: ...\n" to stderr in one piece, without touching stdio or errno. */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Like log_line(), for a message that reports no problem. Only the journal shows a difference. */
void log_news(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* From this call on, lines to systemd's journal start with a priority, not the prefix. */
void log_detect_journal(void);
