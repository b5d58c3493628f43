#include "wire/volume.h"

#define STAT_FIELDS(type)                                                                          \
    FIELD(type, stat.inode), FIELD(type, stat.mode), FIELD(type, stat.uid), FIELD(type, stat.gid), \
        FIELD(type, stat.links), FIELD(type, stat.size), FIELD(type, stat.accessed_ns),            \
        FIELD(type, stat.modified_ns), FIELD(type, stat.changed_ns)

DEFINE_SCHEMA(volume_mount_schema, VolumeMount, FIELD(VolumeMount, volume),
              FIELD(VolumeMount, name), FIELD(VolumeMount, path));

DEFINE_SCHEMA(guest_mounts_schema, GuestMounts, FIELD(GuestMounts, mounts));

DEFINE_SCHEMA(guest_serve_schema, GuestServe, FIELD(GuestServe, generation),
              FIELD(GuestServe, first_id), FIELD(GuestServe, branched));

DEFINE_SCHEMA(volume_request_schema, VolumeRequest, FIELD(VolumeRequest, slot),
              FIELD(VolumeRequest, generation), FIELD(VolumeRequest, id),
              FIELD(VolumeRequest, volume), FIELD(VolumeRequest, op), FIELD(VolumeRequest, flags),
              FIELD(VolumeRequest, inode), FIELD(VolumeRequest, name), FIELD(VolumeRequest, offset),
              FIELD(VolumeRequest, size), FIELD(VolumeRequest, data), STAT_FIELDS(VolumeRequest),
              FIELD(VolumeRequest, new_parent), FIELD(VolumeRequest, new_name));

DEFINE_SCHEMA(volume_reply_schema, VolumeReply, FIELD(VolumeReply, error), STAT_FIELDS(VolumeReply),
              FIELD(VolumeReply, data));

DEFINE_SCHEMA(volume_entry_schema, VolumeEntry, FIELD(VolumeEntry, position),
              FIELD(VolumeEntry, name), STAT_FIELDS(VolumeEntry));

DEFINE_SCHEMA(volume_usage_schema, VolumeUsage, FIELD(VolumeUsage, bytes),
              FIELD(VolumeUsage, max_bytes), FIELD(VolumeUsage, files),
              FIELD(VolumeUsage, max_files));
