/* Decides what becomes of each TCP connection of the guest. */
#pragma once

/* For listener_new(). The socket's own address is the one that the guest dialled. */
void connection_accept(int fd, void *unused);
