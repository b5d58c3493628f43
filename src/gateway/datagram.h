/* The guest's UDP. Each pair of its port and a destination has a socket outside, until it idles. */
#pragma once

/* `fd` receives all that the guest sends, each with its original destination. */
void datagram_start(int fd);
