/* The priorities of the gate's constructors that others depend on. Those with none come last. */
#pragma once

#define START_FIND_GETENV 101
#define START_FIND_RUN 102
