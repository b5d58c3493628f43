/* The names that images give to their parts: "sha256:" or "sha512:", and hexadecimal digits. */
#pragma once

#include "control/image/source.h"

bool digest_check_form(const char *digest, GError **error);
/* By SHA-256. */
char *digest_of(Bytes bytes);

/* Passes a source on, once and in order, and fails in place of its end if the digest differs. */
typedef struct Verifier Verifier;

/* Borrows `digest`, whose form has been checked. NULL accepts anything. */
Verifier *digest_verifier_new(Source source, const char *digest);
void digest_verifier_free(Verifier *verifier);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Verifier, digest_verifier_free)

Source verifier_source(Verifier *verifier);
/* Reads what is left, which may be little: an archive's padding. */
bool verifier_finish(Verifier *verifier, GError **error);
