#include "wire/guest.h"
#include "wire/volume.h"

DEFINE_SCHEMA(guest_activate_schema, GuestActivate, EXECUTION_FIELDS(GuestActivate),
              FIELD(GuestActivate, realtime_ns), FIELD(GuestActivate, seed),
              FIELD(GuestActivate, hostname), FIELD(GuestActivate, environment),
              FIELD(GuestActivate, user), FIELD(GuestActivate, directory),
              FIELD(GuestActivate, max_processes), FIELD(GuestActivate, rehearsal),
              FIELD(GuestActivate, authorities));

DEFINE_SCHEMA(guest_identity_schema, GuestIdentity, EXECUTION_FIELDS(GuestIdentity));

DEFINE_SCHEMA(guest_quiesce_schema, GuestQuiesce, FIELD(GuestQuiesce, freeze),
              FIELD(GuestQuiesce, sync), FIELD(GuestQuiesce, retire));

DEFINE_SCHEMA(guest_thaw_schema, GuestThaw, FIELD(GuestThaw, realtime_ns));

DEFINE_SCHEMA(guest_ping_schema, GuestPing, FIELD(GuestPing, send), FIELD(GuestPing, sink));

DEFINE_SCHEMA(guest_status_schema, GuestStatus, FIELD(GuestStatus, ready),
              FIELD(GuestStatus, processes), FIELD(GuestStatus, streams),
              FIELD(GuestStatus, idle_ms), FIELD(GuestStatus, cpu_us),
              FIELD(GuestStatus, activity));

DEFINE_SCHEMA(guest_metric_schema, GuestMetric, FIELD(GuestMetric, time_ms),
              FIELD(GuestMetric, cpu_count), FIELD(GuestMetric, cpu_used_permille),
              FIELD(GuestMetric, memory_total), FIELD(GuestMetric, memory_used),
              FIELD(GuestMetric, memory_cache), FIELD(GuestMetric, disk_total),
              FIELD(GuestMetric, disk_used));

DEFINE_SCHEMA(guest_log_entry_schema, GuestLogEntry, FIELD(GuestLogEntry, time_ms),
              FIELD(GuestLogEntry, level), FIELD(GuestLogEntry, message),
              FIELD(GuestLogEntry, fields));

DEFINE_SCHEMA(guest_start_schema, GuestStart, FIELD(GuestStart, arguments),
              FIELD(GuestStart, environment), FIELD(GuestStart, user), FIELD(GuestStart, directory),
              FIELD(GuestStart, tag), FIELD(GuestStart, input), FIELD(GuestStart, columns),
              FIELD(GuestStart, rows), FIELD(GuestStart, deadline_ms),
              FIELD(GuestStart, cursor.resume), FIELD(GuestStart, cursor.position));

DEFINE_SCHEMA(guest_attach_schema, GuestAttach, FIELD(GuestAttach, process.pid),
              FIELD(GuestAttach, process.tag), FIELD(GuestAttach, cursor.resume),
              FIELD(GuestAttach, cursor.position));

DEFINE_SCHEMA(guest_feed_schema, GuestFeed, FIELD(GuestFeed, pid), FIELD(GuestFeed, position));

DEFINE_SCHEMA(guest_exit_schema, GuestExit, FIELD(GuestExit, code), FIELD(GuestExit, signal),
              FIELD(GuestExit, deadline));

DEFINE_SCHEMA(guest_process_schema, GuestProcess, FIELD(GuestProcess, pid),
              FIELD(GuestProcess, tag), FIELD(GuestProcess, arguments),
              FIELD(GuestProcess, environment), FIELD(GuestProcess, directory));

DEFINE_SCHEMA(guest_input_schema, GuestInput, FIELD(GuestInput, process.pid),
              FIELD(GuestInput, process.tag), FIELD(GuestInput, data), FIELD(GuestInput, terminal),
              FIELD(GuestInput, close));

DEFINE_SCHEMA(guest_signal_schema, GuestSignal, FIELD(GuestSignal, process.pid),
              FIELD(GuestSignal, process.tag), FIELD(GuestSignal, signal));

DEFINE_SCHEMA(guest_resize_schema, GuestResize, FIELD(GuestResize, process.pid),
              FIELD(GuestResize, process.tag), FIELD(GuestResize, columns),
              FIELD(GuestResize, rows));

DEFINE_SCHEMA(guest_path_schema, GuestPath, FIELD(GuestPath, user), FIELD(GuestPath, path));

DEFINE_SCHEMA(guest_entry_schema, GuestEntry, FIELD(GuestEntry, path), FIELD(GuestEntry, mode),
              FIELD(GuestEntry, size), FIELD(GuestEntry, modified_ns), FIELD(GuestEntry, owner),
              FIELD(GuestEntry, group), FIELD(GuestEntry, link_target),
              FIELD(GuestEntry, target_mode), FIELD(GuestEntry, metadata));

DEFINE_SCHEMA(guest_read_schema, GuestRead, FIELD(GuestRead, user), FIELD(GuestRead, path),
              FIELD(GuestRead, offset), FIELD(GuestRead, length), FIELD(GuestRead, from_end));

DEFINE_SCHEMA(guest_read_start_schema, GuestReadStart, FIELD(GuestReadStart, sized),
              FIELD(GuestReadStart, size), FIELD(GuestReadStart, offset),
              FIELD(GuestReadStart, length), FIELD(GuestReadStart, modified_ns));

DEFINE_SCHEMA(guest_write_schema, GuestWrite, FIELD(GuestWrite, user), FIELD(GuestWrite, path),
              FIELD(GuestWrite, metadata), FIELD(GuestWrite, data), FIELD(GuestWrite, complete));

DEFINE_SCHEMA(guest_list_schema, GuestList, FIELD(GuestList, user), FIELD(GuestList, path),
              FIELD(GuestList, depth));

DEFINE_SCHEMA(guest_move_schema, GuestMove, FIELD(GuestMove, user), FIELD(GuestMove, path),
              FIELD(GuestMove, destination));

DEFINE_SCHEMA(guest_unpack_schema, GuestUnpack, FIELD(GuestUnpack, user), FIELD(GuestUnpack, path),
              FIELD(GuestUnpack, layer), FIELD(GuestUnpack, owner));

DEFINE_SCHEMA(guest_member_schema, GuestMember, FIELD(GuestMember, kind), FIELD(GuestMember, data),
              FIELD(GuestMember, offset), FIELD(GuestMember, path), FIELD(GuestMember, mode),
              FIELD(GuestMember, uid), FIELD(GuestMember, gid), FIELD(GuestMember, modified_ns),
              FIELD(GuestMember, size), FIELD(GuestMember, target), FIELD(GuestMember, device),
              FIELD(GuestMember, attributes), FIELD(GuestMember, alone));

DEFINE_SCHEMA(guest_attribute_schema, GuestAttribute, FIELD(GuestAttribute, name),
              FIELD(GuestAttribute, value));

DEFINE_SCHEMA(guest_watch_schema, GuestWatch, FIELD(GuestWatch, user), FIELD(GuestWatch, path),
              FIELD(GuestWatch, recursive), FIELD(GuestWatch, with_entries),
              FIELD(GuestWatch, network_mounts), FIELD(GuestWatch, cursor.resume),
              FIELD(GuestWatch, cursor.position));

DEFINE_SCHEMA(guest_watcher_schema, GuestWatcher, FIELD(GuestWatcher, id));

DEFINE_SCHEMA(guest_event_schema, GuestEvent, FIELD(GuestEvent, kind), FIELD(GuestEvent, name),
              FIELD(GuestEvent, entry));

DEFINE_SCHEMA(guest_dial_schema, GuestDial, FIELD(GuestDial, port));

static const GuestOpInfo ops[] = {
    [GUEST_ACTIVATE] = {PURPOSE_LIFECYCLE, &guest_activate_schema, true},
    [GUEST_IDENTIFY] = {PURPOSE_LIFECYCLE, NULL, true},
    [GUEST_QUIESCE] = {PURPOSE_LIFECYCLE, &guest_quiesce_schema, true},
    [GUEST_PING] = {PURPOSE_LIFECYCLE, &guest_ping_schema, true},
    [GUEST_THAW] = {PURPOSE_LIFECYCLE, &guest_thaw_schema, true},
    [GUEST_STATUS] = {PURPOSE_OBSERVE, NULL, true},
    [GUEST_METRICS] = {PURPOSE_OBSERVE, NULL, true},
    [GUEST_LOGS] = {PURPOSE_OBSERVE, NULL, true},
    [GUEST_PROCESS_START] = {PURPOSE_PROCESSES, &guest_start_schema, false,
                             offsetof(GuestStart, cursor)},
    [GUEST_PROCESS_ATTACH] = {PURPOSE_PROCESSES, &guest_attach_schema, true,
                              offsetof(GuestAttach, cursor)},
    [GUEST_PROCESS_LIST] = {PURPOSE_PROCESSES, NULL, true},
    [GUEST_PROCESS_INPUT] = {PURPOSE_PROCESSES, &guest_input_schema, false},
    [GUEST_PROCESS_SIGNAL] = {PURPOSE_PROCESSES, &guest_signal_schema, false},
    [GUEST_PROCESS_RESIZE] = {PURPOSE_PROCESSES, &guest_resize_schema, true},
    [GUEST_FILE_READ] = {PURPOSE_FILES, &guest_read_schema, true},
    [GUEST_FILE_WRITE] = {PURPOSE_FILES, &guest_write_schema, false},
    [GUEST_FILE_STAT] = {PURPOSE_FILES, &guest_path_schema, true},
    [GUEST_FILE_LIST] = {PURPOSE_FILES, &guest_list_schema, true},
    [GUEST_FILE_MAKE_DIR] = {PURPOSE_FILES, &guest_path_schema, false},
    [GUEST_FILE_MOVE] = {PURPOSE_FILES, &guest_move_schema, false},
    [GUEST_FILE_REMOVE] = {PURPOSE_FILES, &guest_path_schema, false},
    [GUEST_FILE_UNPACK] = {PURPOSE_FILES, &guest_unpack_schema, false},
    [GUEST_WATCH_START] = {PURPOSE_FILES, &guest_watch_schema, false, offsetof(GuestWatch, cursor)},
    [GUEST_WATCH_CREATE] = {PURPOSE_FILES, &guest_watch_schema, false},
    [GUEST_WATCH_POLL] = {PURPOSE_FILES, &guest_watcher_schema, false},
    [GUEST_WATCH_REMOVE] = {PURPOSE_FILES, &guest_watcher_schema, false},
    [GUEST_VOLUME_MOUNT] = {PURPOSE_LIFECYCLE, &guest_mounts_schema, true},
    [GUEST_VOLUME_SERVE] = {PURPOSE_LIFECYCLE, &guest_serve_schema, true},
    [GUEST_DIAL] = {PURPOSE_PORT, &guest_dial_schema, true},
};

const GuestOpInfo *guest_op_info(unsigned op)
{
    return op < sizeof ops / sizeof *ops && ops[op].purpose ? &ops[op] : NULL;
}
