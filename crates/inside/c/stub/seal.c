/* From the stub's start to the command's execve. */
#include "stub.h"

#include <asm/ioctls.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/prctl.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../freestanding.h"
#include "../paths.h"

/* ---- Reporting ---- */

/* Sends the one line `NUMBER WORDS`. */
static void report(unsigned number, const char *words)
{
    char line[128];
    char *end = put_number(line, number);
    *end++ = ' ';
    end = put_text(end, words);
    KERNEL(write, REPORT, line, end - line);
}

/* Returns the kernel's `answer`, unless it is a failure. `step` follows the word "cannot". */
static long must(const char *step, long answer)
{
    if (answer >= 0)
        return answer;
    report((unsigned)-answer, step);
    leave(1);
}

/* ---- The order ---- */

struct bytes {
    char *start;
    unsigned long length;
};

static unsigned long *next_word;

static void open_order(void)
{
    static unsigned long room[(16 << 20) / sizeof(long)];
    long size = must("read its order", KERNEL(pread64, ORDER, room, sizeof room, 0));
    must("read its order", size == sizeof room ? -E2BIG : 0);
    next_word = room;
}

static unsigned long take_number(void)
{
    return *next_word++;
}

/* A NUL follows them. */
static struct bytes take_bytes(void)
{
    unsigned long length = take_number();
    struct bytes bytes = {(char *)next_word, length};
    next_word += length / sizeof *next_word + 1;
    return bytes;
}

/* The order has left room for the pointers, and for the NULL after them. */
static char **take_list(void)
{
    unsigned long count = take_number();
    char **list = (char **)next_word;
    next_word += count + 1;
    for (unsigned long number = 0; number < count; number++)
        list[number] = take_bytes().start;
    return list;
}

/* ---- The steps of the seal ---- */

static void map_id(const char *file, unsigned id)
{
    char line[32];
    char *end = put_text(put_number(line, id), " 0 1");
    long map = must("take the user", KERNEL(openat, AT_FDCWD, file, O_WRONLY));
    must("take the user", KERNEL(write, map, line, end - line));
    KERNEL(close, map);
}

/*
 * gVisor knows the host's sandbox user as id 0, and has given it no capability. A user namespace gives that
 * id the name that the process asked for. It also keeps each command from the memory of the others.
 */
static void take_user(unsigned uid, unsigned gid)
{
    must("take the user", KERNEL(unshare, CLONE_NEWUSER));
    /* Linux asks for this before it takes a map of groups. A gVisor that lacks the file does not. */
    long groups = KERNEL(openat, AT_FDCWD, "/proc/self/setgroups", O_WRONLY);
    KERNEL(write, groups, "deny", 4);
    KERNEL(close, groups);
    map_id("/proc/self/uid_map", uid);
    map_id("/proc/self/gid_map", gid);
}

/* Execs start with the mounts of pid 1, so this is done once. */
static void protect_kernel_files(bool has_syslog)
{
    static const char *const writable[] = {"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"};
    const char *step = "protect the kernel's files";
    const unsigned long read_only = MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID;
    must(step, KERNEL(unshare, CLONE_NEWNS));
    KERNEL(unlinkat, AT_FDCWD, "/dev/fuse", 0);
    if (has_syslog)
        must(step, KERNEL(symlinkat, SYSLOG_SOCKET, AT_FDCWD, "/dev/log"));
    /* Unlike Linux, gVisor lets no device be written on a mount that is read-only. */
    for (unsigned number = 0; number < sizeof writable / sizeof *writable; number++)
        must(step, KERNEL(mount, writable[number], writable[number], NULL, MS_BIND));
    must(step, KERNEL(mount, NULL, "/dev", NULL, read_only));
    must(step, KERNEL(mount, "/proc/sys", "/proc/sys", NULL, MS_BIND));
    must(step, KERNEL(mount, NULL, "/proc/sys", NULL, read_only));
}

/* The host's terminal has no name in gVisor, so the command gets one that has. */
static struct terminal make_terminal(int hosts)
{
    const char *step = "make a terminal";
    struct terminal terminal = {.hosts = hosts};
    unsigned number = 0;
    terminal.master = (int)must(step, KERNEL(openat, AT_FDCWD, "/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC));
    must(step, KERNEL(ioctl, terminal.master, TIOCSPTLCK, &number));
    must(step, KERNEL(ioctl, terminal.master, TIOCGPTN, &number));
    put_number(put_text(terminal.name, "/dev/pts/"), number);
    terminal.slave = (int)must(step, KERNEL(openat, AT_FDCWD, terminal.name, O_RDWR | O_NOCTTY | O_CLOEXEC));
    must(step, KERNEL(ioctl, terminal.slave, TIOCSCTTY, 0));
    return terminal;
}

/* Bit N of `on_terminal` says that stream N is the host's terminal. */
static struct terminal take_streams(unsigned long on_terminal)
{
    struct terminal terminal = {.master = -1, .slave = -1, .hosts = -1};
    for (int stream = 0; stream < 3; stream++) {
        int given = STREAMS + stream;
        /* gVisor makes the host's file non-blocking, and then shows that on a second stream of the same file. */
        KERNEL(fcntl, given, F_SETFL, KERNEL(fcntl, given, F_GETFL) & ~O_NONBLOCK);
        if (on_terminal >> stream & 1) {
            if (terminal.master < 0)
                terminal = make_terminal(given);
            given = terminal.slave;
        }
        must("take its streams", KERNEL(dup3, given, stream, 0));
    }
    return terminal;
}

static void drop_capabilities(void)
{
    const char *step = "drop its capabilities";
    long answer;
    /* Count until the kernel objects, as a newer one has more. */
    for (long number = 0; (answer = KERNEL(prctl, PR_CAPBSET_DROP, number)) != -EINVAL; number++)
        must(step, answer);
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[2] = {0};
    must(step, KERNEL(capset, &header, none));
    must(step, KERNEL(prctl, PR_SET_NO_NEW_PRIVS, 1));
}

/* Returns the first of the `candidates` that can be run. */
static const char *find_command(char **candidates)
{
    long answer = -ENOENT;
    for (; *candidates; candidates++) {
        struct stat status = {0};
        answer = KERNEL(newfstatat, AT_FDCWD, *candidates, &status);
        if (answer == 0)
            answer = S_ISREG(status.st_mode) ? KERNEL(faccessat, AT_FDCWD, *candidates, X_OK) : -EACCES;
        if (answer == 0)
            break;
    }
    must("find the command", answer);
    return *candidates;
}

static void seal(void)
{
    drop_capabilities();
    for (unsigned long count = take_number(); count; count--) {
        struct bytes steps = take_bytes();
        struct sock_fprog filter = {(unsigned short)(steps.length / sizeof *filter.filter), (void *)steps.start};
        must("install the seccomp filter", KERNEL(seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter));
    }
}

static void set_limits(void)
{
    for (unsigned long count = take_number(); count; count--) {
        unsigned long resource = take_number(), limit[2];
        limit[0] = take_number();
        limit[1] = take_number();
        must("set a resource limit", KERNEL(prlimit64, 0, resource, limit));
    }
}

/* Returns in the child, which is to be the command. */
static void leave_a_supervisor(struct terminal terminal)
{
    unsigned long all = -1ul, none = 0;
    KERNEL(rt_sigprocmask, SIG_SETMASK, &all, NULL, sizeof all);
    must("adopt orphans", KERNEL(prctl, PR_SET_CHILD_SUBREAPER, 1));
    long child = must("fork", KERNEL(clone, SIGCHLD));
    if (child > 0) {
        seal();
        supervise((int)child, terminal);
    }
    /*
     * In a session of its own, its group would be an orphan. gVisor hangs up on such a group whenever one member
     * exits while another is stopped.
     */
    must("start a process group", KERNEL(setpgid, 0, 0));
    if (terminal.master >= 0) {
        int own = (int)KERNEL(getpid);
        must("take the terminal", KERNEL(ioctl, terminal.slave, TIOCSPGRP, &own));
        /* gVisor's /dev/tty leads nowhere. This covers it for the one command. */
        must("take the terminal", KERNEL(unshare, CLONE_NEWNS));
        must("take the terminal", KERNEL(mount, terminal.name, "/dev/tty", NULL, MS_BIND));
    }
    KERNEL(rt_sigprocmask, SIG_SETMASK, &none, NULL, sizeof none);
}

/* As under runc, a command that was found and cannot be run says so itself. */
static _Noreturn void run(const char *path, char **arguments, char **variables)
{
    for (int descriptor = STREAMS; descriptor < DESCRIPTORS; descriptor++)
        KERNEL(close, descriptor);
    long failure = KERNEL(execve, path, arguments, variables);
    const char *why = failure == -ENOENT ? ": no such file or directory\n"
        : failure == -ENOEXEC ? ": exec format error\n"
        : failure == -E2BIG ? ": argument list too long\n"
        : ": permission denied\n";
    const char *pieces[] = {"exec ", path, why};
    for (int number = 0; number < 3; number++)
        KERNEL(write, 2, pieces[number], length(pieces[number]));
    leave(failure == -ENOENT ? 127 : 126);
}

__attribute__((used)) _Noreturn void start(char **stack)
{
    /* The first argument follows their count. */
    KERNEL(prctl, PR_SET_NAME, stack[1]);
    open_order();
    unsigned uid = (unsigned)take_number();
    take_user(uid, (unsigned)take_number());
    bool is_first = KERNEL(getpid) == 1;
    bool has_syslog = take_number();
    if (is_first)
        protect_kernel_files(has_syslog);
    struct terminal terminal = take_streams(take_number());
    unsigned short rows = (unsigned short)take_number();
    resize(terminal, rows, (unsigned short)take_number());
    leave_a_supervisor(terminal);
    /* Orphans go to the container's command, as they would to pid 1. An init such as tini checks that. */
    if (is_first)
        KERNEL(prctl, PR_SET_CHILD_SUBREAPER, 1);

    seal();
    KERNEL(umask, take_number());
    must("enter the working directory", KERNEL(chdir, take_bytes().start));
    const char *path = find_command(take_list());
    set_limits();

    char go;
    report((unsigned)KERNEL(getpid), "ready");
    if (KERNEL(read, GO, &go, 1) != 1)
        leave(1);
    struct bytes greeting = take_bytes();
    if (greeting.length)
        KERNEL(write, 2, greeting.start, greeting.length);
    char **arguments = take_list();
    run(path, arguments, take_list());
}
