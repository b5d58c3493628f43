/* The programs that baselines run. None outlives the thread that started it. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Where the descriptors of a ChildStart go, one after another. */
#define CHILD_FIRST_FD 3
#define CHILD_MAX_FDS 8

typedef struct {
    const char *const *arguments;
    const char *root; /* if set, it runs there, as a user with no rights */
    const int *fds;
    size_t fd_count;
} ChildStart;

typedef struct {
    GPid pid; /* 0 once it has ended */
    int pidfd;
    int output; /* a file in memory */
} Child;

Child *child_start(const ChildStart *start, GError **error);
/* Kills it if it still runs. */
void child_free(Child *child);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Child, child_free)

/* Adds the program's last output to the error that is set. Returns false. */
bool child_explain(const Child *child, GError **error);

/* Runs a program to its end, which must be a success. */
bool child_run(const char *const *arguments, GError **error);
