/* What the actor's steps share. actor.c describes the program. */
#pragma once

#include "api.h"

#define MIB ((size_t)1 << 20)

#define TEXT(name) #name
#define FIND(name) ((__typeof__(&(name)))find(TEXT(name), LINKED(name)))
#define CALL(hip, cuda) FIND(API(hip, cuda))

#ifdef ACTOR_LINKED
#define LINKED(name) ((void *)(name))
#else
#define LINKED(name) NULL
#endif

struct step {
    const char *word;
    int (*take)(size_t size);
    bool uses_gpu;
};

extern _Thread_local int device;

void *find(const char *symbol, void *linked);

/* After a success, notes how the step "free" is to give the memory back. Returns the status. */
int keep(int status, void *const *handle, int (*release)(void *));

int step_synchronize(size_t size);

/* Ends with an empty step. */
const struct step *allocator_steps(void);
