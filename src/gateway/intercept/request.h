/* One request of the guest, from its judgement to the end of its response. */
#pragma once

#include "base/loop.h"
#include "gateway/intercept/upstream.h"

/* What the requests on one of the guest's connections share. */
typedef struct {
    Destination destination;
    char name[HOST_SIZE]; /* its host, or if `by_address` its address */
    bool tls, by_address;
    Upstream *upstream;
    GQueue requests;
    Deferred request_ended;
} Origin;

/* Takes `exchange`. */
void request_serve(Origin *origin, HttpExchange *exchange);
/* Ends those that the current policy denies. */
void requests_judge_again(Origin *origin);
void requests_break_off(Origin *origin);
