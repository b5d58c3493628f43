/* What of a message's head passes between a client and a guest's port. */
#pragma once

#include "control/e2b/address.h"
#include "control/route.h"
#include "http/draft.h"

HttpDraft port_head_for_guest(const HttpHead *request, const PortAddress *address,
                              const Ingress *ingress, bool over_tls);
HttpDraft port_head_for_client(const HttpHead *response, const PortAddress *address);
