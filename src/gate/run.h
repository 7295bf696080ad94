/* A process that has lost gpugate's variables gets them back as it starts. */
#pragma once

/* Tells the user, once, if that has failed. */
void run_warn_if_lost(void);
