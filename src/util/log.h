#ifndef UTIL_LOG_H
#define UTIL_LOG_H

#define LOG_PREFIX "gpugate: "

/* Writes "gpugate: ...\n" to stderr in one piece, without touching stdio or errno. */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The same, for what is no trouble. Only the journal tells the two apart. */
void log_news(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* If stderr is systemd's journal, which names the sender itself, lines start with a priority. */
void log_detect_journal(void);

#endif
