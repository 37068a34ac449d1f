/*
 * The library that every dynamic program loads where root may be pretended.
 *
 * It replaces functions of the C library, and makes their system calls itself, so one build serves glibc and
 * musl. In a process that does not pretend, each function gives the kernel's own answer.
 */
#pragma once

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "../ids.h"

/* Offers `function` to programs as `name`. */
#define EXPORT(name, function) \
    extern __typeof(function) exported_##name __asm__(#name) __attribute__((alias(#function), visibility("default")))
/* For a function that only one of the C libraries has. */
#define MAYBE_IMPORTED __attribute__((weak, visibility("default")))

/* The kernel's answer, as the C library would return it. */
static inline int outcome(long answer)
{
    if (answer >= 0)
        return (int)answer;
    errno = (int)-answer;
    return -1;
}

struct owner {
    unsigned uid, gid;
};

/* identity.c */
struct identity {
    bool pretends;
    struct ids users, groups;
    /* As the kernel has it. */
    struct owner truth;
};
const struct identity *identity(void);
bool is_root(void);
/* Changes `owner` if the process `pid` pretends. */
void pretend_owner_of_process(int pid, struct owner *owner);

/* owners.c */
/* A path for the calls that take no directory. An empty `path` stands for `directory` itself. */
struct whole_path {
    char text[PATH_MAX + 32];
};
const char *whole_path(int directory, const char *path, struct whole_path *room);
/* The directory that holds `path`. It is the empty path if that is where `path` starts. */
void parent_of(const char *path, char parent[PATH_MAX]);
/* Keeps the caller as the owner of the file that it has made, or unless it `is_surely_new` may have. */
void label_as_the_callers(int directory, const char *path, bool is_surely_new);

/* rights.c */
/* Makes a call whose first two arguments name a file, and lets root past the mode of that file's directory. */
long look_as_root(long number, int directory, const char *path, long third, long fourth, long fifth);

/* jails.c */
bool is_jailed(void);
