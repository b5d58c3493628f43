/* Doubly linked lists whose links live in their items. Zeroed lists and links are empty. */
#pragma once

#include "guest/resource.h"

typedef struct List List;

typedef struct Link {
    struct Link *previous, *next;
    List *list; /* the one that it is in, if any */
} Link;

struct List {
    Link *first, *last;
    size_t count;
};

/* Does nothing to a link that is in no list. */
static inline void link_remove(Link *link)
{
    List *list = link->list;
    if (!list)
        return;
    *(link->previous ? &link->previous->next : &list->first) = link->next;
    *(link->next ? &link->next->previous : &list->last) = link->previous;
    list->count--;
    *link = (Link){0};
}

/* Takes the link out of any other list first. */
static inline void list_append(List *list, Link *link)
{
    link_remove(link);
    *link = (Link){.previous = list->last, .list = list};
    *(list->last ? &list->last->next : &list->first) = link;
    list->last = link;
    list->count++;
}

static inline void *link_item(Link *link, size_t offset)
{
    return link ? (char *)link - offset : NULL;
}

/* NULL if the list is empty. */
#define LIST_HEAD_ITEM(list, type, member) \
    ((type *)link_item((list)->first, offsetof(type, member)))

/* The body may remove or free `item`, but no other. */
#define LIST_EACH(type, item, list, member)                                                   \
    for (__typeof__(type) *(item) = LIST_HEAD_ITEM(list, type, member), *item##_next;         \
         (item) && (item##_next = link_item((item)->member.next, offsetof(type, member)), 1); \
         (item) = item##_next)
