/* Traffic to the guest's ports, admitted on the capability alone, whatever the node concluded. */
#pragma once

#include "wire/link.h"

typedef struct Ingress Ingress;

/* Admitted streams go on over `bridge`, which must outlive the result. */
Ingress *ingress_new(Channel *bridge);
void ingress_free(Ingress *ingress);

/* Answers a request of the node; `ingress` is an Ingress. */
void ingress_serve(Stream *stream, const StreamRequest *request, void *ingress);
