/* Keeps the last that the VMM and the guest's kernel printed, to explain an end. */
#pragma once

void console_start(int fd);
/* Logs what is kept. */
void console_log(void);
