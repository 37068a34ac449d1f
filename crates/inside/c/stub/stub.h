/*
 * The stub: the first program of each command under gVisor. It seals the process, as the runtime does natively.
 *
 * src/stub.rs describes its descriptors and writes its order.
 */
#pragma once

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>

#include "../kernel.h"

enum descriptor { STREAMS = 3, REPORT = 6, GO, CONTROL, ORDER, DESCRIPTORS };

/* The two ends of a terminal of gVisor's, and the host's terminal that it stands for. The three are -1 without one. */
struct terminal {
    int master, slave, hosts;
    char name[24];
};

/* supervise.c */
/* Stays beside the `command`, which is our child, and exits with its status. All signals are blocked. */
_Noreturn void supervise(int command, struct terminal terminal);

/* terminal.c */
/* Writes some of the `count` keys to the terminal. Returns how many it has dealt with. */
long type(struct terminal terminal, const unsigned char *keys, long count);
void resize(struct terminal terminal, unsigned short rows, unsigned short columns);
