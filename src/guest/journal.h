/* The sandbox's log: the latest events, in a ring. It never holds arguments or environments. */
#pragma once

#include "wire/channel.h"
#include "wire/guest.h"

/* After the message come names and values in turn, and then NULL. */
void journal_add(GuestLogLevel level, const char *message, ...) __attribute__((sentinel));
/* Sends each entry as an item, oldest first. */
void journal_send(Stream *stream);
void journal_forget(void);

/* From now on, notes each process that the kernel kills for want of memory. */
void journal_follow_kernel(void);

/* Wall-clock milliseconds since 1970. */
int64_t journal_time(void);

/* A number as a value for journal_add(); it lasts until the end of the block. */
#define NUMBER_TEXT(number) number_to_text((char[NUMBER_TEXT_SIZE]){0}, number)
#define NUMBER_TEXT_SIZE 21
const char *number_to_text(char *text, uint64_t number);
