/* The subcommands, one file each. main.c has the table of their names and descriptions. */
#pragma once

#include "cli/access.h"

typedef struct {
    GOptionContext *context; /* with the subcommand's description, for --help */
    char **words;            /* the subcommand's name, then what follows it */
    char *dir;               /* after command_parse(): --dir, or NULL */
} Invocation;

/* Returns the exit status. With `error` set, main() shows it. */
typedef int Command(Invocation *invocation, GError **error);

Command command_bench, command_doctor, command_down, command_env, command_key, command_prepare,
    command_run, command_template, command_up;

/* Parses --dir, --help and `options`, which may be NULL. Any other word is an error. */
bool command_parse(Invocation *invocation, const GOptionEntry *options, GError **error);
/* The same, but returns the other words, or NULL. */
char **command_parse_operands(Invocation *invocation, const GOptionEntry *options, GError **error);

/* The folder that --dir names, or the default. */
const char *command_dir(const Invocation *invocation);
/* To the installation that --dir names; else as the variables of `space env` say, if they are set.
 */
Access *command_access(const Invocation *invocation, GError **error);
