/* The public listener: decides whether a request is for the API, a guest daemon or a guest port. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Takes `listener_fd`. */
bool front_start(int listener_fd, GError **error);
