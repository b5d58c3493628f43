/*
 * The table of jails. Each has a seat, a number that gives its members their users. Its cgroup is
 * named SEAT-NAME, and that is the only record: the table is rebuilt from it at each start. A seat
 * is free again only once the cgroup is gone, and with it every process of those users.
 */
#pragma once

#include "nodemgr/member.h"

typedef struct {
    char name[NAME_SIZE];
    char cgroup[sizeof "65535-" + NAME_SIZE];
    unsigned seat;
    Member members[JAIL_MEMBER_COUNT];
} Jail;

/* Takes over the jails that run, and clears away those in which nothing does. */
void jail_adopt_all(unsigned slot);

/* A jail with users, and as yet no cgroup or process. */
Jail *jail_add(const char *name, GError **error);
Jail *jail_find(const char *name, GError **error);

/* Kills the members and forgets the name at once. The rest goes once they have exited. */
void jail_destroy(Jail *jail);
void jail_destroy_all(void);

/* Whether no jail is left, not even a dying one. */
bool jail_none_left(void);

/* Splits the name of a jail's cgroup. `name` points into `cgroup`. */
bool jail_parse_cgroup(const char *cgroup, unsigned *seat, const char **name);
