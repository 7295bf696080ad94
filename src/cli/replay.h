/* Which tests shared a process in a run, and in what order: for `run --trace` and `run --replay`.
 */
#pragma once

/* Writes the trace of this process's run. */
int replay_write_trace(const char *path);

/* Hands the order of a run, or of a trace file, to pytest. With NULL, it does nothing. */
int replay_offer(const char *source);

/* Ends the offer, and tells the user if no pytest was there to take it. */
void replay_withdraw(void);
