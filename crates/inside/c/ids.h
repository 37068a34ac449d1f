/*
 * Where a process keeps its pretended ids: in the soft limits RLIMIT_LOCKS (the users) and RLIMIT_RSS (the
 * groups). Linux enforces neither, and both outlast fork, execve and an emptied environment.
 * gVisor lets no process set the first, so there the users are in RLIMIT_DATA, which at such a size limits nothing.
 *
 * A limit's top two bits are 01. Then come the real and the effective id, in 31 bits each.
 */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <sys/resource.h>

#include "kernel.h"

#define USERS RLIMIT_LOCKS
#define USERS_UNDER_GVISOR RLIMIT_DATA
#define GROUPS RLIMIT_RSS
#define LARGEST_ID 0x7fffffffu

struct ids {
    unsigned real, effective, saved;
};

/* Whether the process `pid` pretends. 0 is the caller. As after an execve, the saved id is the effective one. */
static inline bool load_ids(int pid, int which, struct ids *ids)
{
    struct rlimit limit = {0};
    if (KERNEL(prlimit64, pid, which, 0, &limit) < 0 || limit.rlim_cur >> 62 != 1)
        return which == USERS && load_ids(pid, USERS_UNDER_GVISOR, ids);
    ids->real = limit.rlim_cur >> 31 & LARGEST_ID;
    ids->effective = ids->saved = limit.rlim_cur & LARGEST_ID;
    return true;
}

static inline long store_ids(int which, struct ids ids)
{
    struct rlimit limit = {1ul << 62 | (unsigned long)ids.real << 31 | ids.effective, RLIM_INFINITY};
    long answer = KERNEL(prlimit64, 0, which, &limit);
    return answer == -EPERM && which == USERS ? store_ids(USERS_UNDER_GVISOR, ids) : answer;
}
