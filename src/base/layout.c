#include "base/layout.h"

/* Above the ranges that Debian, systemd and container managers hand out. */
#define FIRST_USER 0x70000000U

uid_t layout_user(unsigned slot, unsigned user)
{
    return FIRST_USER + slot * USERS_PER_SLOT + user;
}
