/* Keeps secrets out of one response. What it cannot see into does not pass. */
#pragma once

#include "http/draft.h"

typedef struct Screen Screen;

/* For the secrets in a list of Injection. NULL if there are none to mask. */
Screen *screen_new(Bytes injections);
void screen_free(Screen *screen);

/* Makes the request one whose response can be masked. */
void screen_request(Screen *screen, HttpDraft *request);

/* Each masks a draft in place. */
bool screen_response(Screen *screen, HttpDraft *response, GError **error);
void screen_headers(const Screen *screen, HttpDraft *draft);

/* Both fill an empty `output`. The first advances `input`, by as much as keeps that bounded. */
bool screen_body(Screen *screen, Bytes *input, Buffer *output, GError **error);
bool screen_end(Screen *screen, Buffer *output, GError **error);
