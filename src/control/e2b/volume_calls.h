/* What each call of E2B's /volumecontent API does. On a worker. */
#pragma once

#include "control/json.h"
#include "control/volume/path.h"
#include "http/query.h"

typedef struct {
    Query *query;
    Volume volume;
    const char *path;
    Buffer body;     /* unless it is a file's contents */
    VolumeStat file; /* that is uploaded, and has no name yet; or that is to be downloaded */
    json_t *response;
} VolumeCall;

typedef bool VolumeCallStep(VolumeCall *call, GError **error);

VolumeCallStep volume_call_stat, volume_call_update, volume_call_remove, volume_call_list,
    volume_call_make_folder, volume_call_download;

/* These come before and after the contents, which are written to `file`. */
VolumeCallStep volume_call_begin_upload, volume_call_end_upload;
