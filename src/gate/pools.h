#ifndef GATE_POOLS_H
#define GATE_POOLS_H

#include "gate/books.h"

/* Charges each pool what it now has from the driver. */
void pools_refresh_all(void);

/* Gives the driver what the pools are not using. */
void pools_trim_all(void);

/* For a device that has been reset. */
void pools_forget(const struct card *card);

#endif
