/* Answers the requests of wire/volume.h, for guests and for the API alike. On a worker. */
#pragma once

#include "control/uplink.h"
#include "control/volume/volume.h"

/* `sandbox` is who asks, or NULL; its right to is not checked. The reply's data is appended. */
bool volume_serve(const char *sandbox, const VolumeRequest *request, VolumeStat *stat, Buffer *data,
                  GError **error);

/* UPLINK_VOLUME. */
UplinkHandler volume_serve_guest;
