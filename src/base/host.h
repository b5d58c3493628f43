/* Hosts as rules and settings name them. */
#pragma once

#include <glib.h>

#include "base/buffer.h"
#include "base/ip.h"

#define HOST_SIZE 254

/* A DNS name in lower case, with no dot at its end, that nothing could take for an address. */
bool host_is_name(const char *text);
/* Puts a name as a client has sent it into that form. False if it is none. */
bool host_normalise(Bytes text, char name[HOST_SIZE]);

/* A name; `*.name`, for all below it at any depth but not itself; or `*`, for all names. */
bool host_is_pattern(const char *text);
/* An empty name matches nothing. */
bool host_matches(const char *pattern, const char *name);

/* Of HOST, HOST:PORT or [HOST]:PORT. The port is 0 if there is none. NULL if it is malformed. */
char *host_split_port(const char *text, uint16_t *port);
char *host_join_port(const char *host, uint16_t port);
/* The items between commas and spaces. */
GStrv host_split_list(const char *text);
