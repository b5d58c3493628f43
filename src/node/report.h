/* Tells each control plane that listens what is on this node. */
#pragma once

#include "wire/channel.h"
#include "wire/node.h"

/* On the loop: serves NODE_REPORT. */
void report_subscribe(Stream *stream);

/* From any thread. */
void report_info(void);
void report_sandbox(const char *id, NodeWish wish);
/* What the node does before it takes sandboxes; NULL once it does. */
void report_progress(const char *text);
/* Why it never will. */
void report_failure(const char *text);
