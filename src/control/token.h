/* A sandbox's tokens. They are derived from its ID with a secret key, so none is stored. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef enum {
    TOKEN_ACCESS,  /* processes and files */
    TOKEN_TRAFFIC, /* ports that are not public */
    TOKEN_UPLOAD,  /* of a build; it is for a link, where the others are for a sandbox */
    TOKEN_VOLUME,  /* contents; it is derived from the volume's ID */
} TokenKind;

typedef struct {
    char text[65];
} Token;

bool token_load_key(const char *path, GError **error);

/* Both from any thread. `given` may be NULL; the comparison takes constant time. */
Token token_for(TokenKind kind, const char *sandbox);
bool token_matches(TokenKind kind, const char *sandbox, const char *given);
