/* The database's schema. Entry N takes it from version N to N + 1; a released one never changes. */
#pragma once

extern const char *const migrations[];
