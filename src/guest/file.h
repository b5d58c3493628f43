/* The requests about files. */
#pragma once

#include "guest/call.h"

void file_stat(Call *call);
void file_make_folder(Call *call);
void file_move(Call *call);
void file_remove(Call *call);

/* Each of these has a source file of its own. */
void file_read(Call *call);
void file_write(Call *call);
void file_list(Call *call);
void file_unpack(Call *call);

/*
 * For a moment before it takes its place, an upload has a name that starts like this. The next
 * character tells a watch whether the file is new.
 */
#define UPLOAD_PREFIX ".space-upload-"
#define UPLOAD_CREATES 'c'
#define UPLOAD_REPLACES 'r'
