/*
 * A range could cut a secret into pieces that no mask knows. So the server is asked for a margin on
 * each side, which is dropped after the masking.
 */
#pragma once

#include "http/draft.h"

/* A zeroed one drops nothing. */
typedef struct {
    bool widened, narrowing;
    int64_t first, last; /* as the guest asked; a negative `first` counts from the end */
    int64_t margin;
    uint64_t skip, keep; /* of the body that is still to come */
} Range;

/* A request for several ranges becomes one for the whole. */
void range_widen(Range *range, HttpDraft *request, size_t margin);
/* Makes the head that of the guest's own range. Fails on a part that lacks its margins. */
bool range_narrow(Range *range, HttpDraft *response, GError **error);
/* Of the body's next piece, what the guest asked for. */
Bytes range_cut(Range *range, Bytes piece);
