/* The system's programs that build images and volumes. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define DEBIAN_KEYRING "/usr/share/keyrings/debian-archive-keyring.gpg"
#define SYSTEM_AUTHORITIES "/etc/ssl/certs/ca-certificates.crt"

#define ARGUMENTS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Fails, naming the packages to install, unless every program that Space runs is there. */
bool tool_check_all(GError **error);

/*
 * Runs a program in `folder`, with a clean environment, and adds its output to the file `log`.
 * None of its processes or mounts outlives it, or the caller.
 */
bool tool_run(const char *const *arguments, const char *folder, const char *log, GError **error);
