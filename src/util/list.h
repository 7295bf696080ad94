/* An intrusive, circular, doubly linked list. A head and a detached node point at themselves. */
#pragma once

#include "util/basics.h"

struct list {
    struct list *next, *previous;
};

static inline void list_init(struct list *head)
{
    head->next = head->previous = head;
}

static inline bool list_empty(const struct list *head)
{
    return head->next == head;
}

/* Appends to a list, or, given a node in place of the head, inserts before that node. */
static inline void list_append(struct list *head, struct list *node)
{
    node->previous = head->previous;
    node->next = head;
    head->previous->next = node;
    head->previous = node;
}

static inline void list_remove(struct list *node)
{
    node->previous->next = node->next;
    node->next->previous = node->previous;
    list_init(node);
}

/* Detaches the first node and returns it, or NULL. */
static inline struct list *list_shift(struct list *head)
{
    struct list *node = head->next;

    if (node == head)
        return NULL;
    head->next = node->next;
    node->next->previous = head;
    list_init(node);
    return node;
}

static inline void *list_item(const struct list *head, struct list *node, size_t offset)
{
    return node == head ? NULL : (char *)node - offset;
}

/* Visits each `type` linked by its member `link`. The body may remove the item that it is given. */
#define LIST_EACH(type, item, head)                                                            \
    for (type *item = list_item(head, (head)->next, offsetof(type, link)), *item##_next;       \
         item && (item##_next = list_item(head, item->link.next, offsetof(type, link)), true); \
         item = item##_next)
