/* What of a message's head passes between a client and a guest's port. */
#pragma once

#include "control/e2b/address.h"
#include "control/route.h"

/* Borrows from the head that it was made from. */
typedef struct {
    HttpHead head;
    GArray *headers;
    GPtrArray *texts;
} PortHead;

void port_head_clear(PortHead *head);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PortHead, port_head_clear)

PortHead port_head_for_guest(const HttpHead *request, const PortAddress *address,
                             const Ingress *ingress, bool over_tls);
PortHead port_head_for_client(const HttpHead *response, const PortAddress *address);
