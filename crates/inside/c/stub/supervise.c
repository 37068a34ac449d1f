/*
 * The stub as the parent of an exec, or of a command with a terminal. It is sealed like the command.
 *
 * It relays the terminal, passes signals on, and ends the command if the process that stands for it on the host is killed.
 */
#include "stub.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

/* gVisor's terminal holds no more than this many reads' worth. */
#define MOST_HELD 64

/* Returns whether there was anything to show. */
static bool show_output(struct terminal terminal)
{
    static char text[16384];
    long count = KERNEL(read, terminal.master, text, sizeof text);
    for (long done = 0, written; done < count; done += written)
        if ((written = KERNEL(write, terminal.hosts, text + done, count - done)) <= 0)
            break;
    return count > 0;
}

/* The children of one that is killed become ours, so this goes on until there are none. */
static _Noreturn void kill_descendants(void)
{
    char path[64], listed[4096];
    put_text(put_number(put_text(path, "/proc/self/task/"), (unsigned)KERNEL(getpid)), "/children");
    do {
        long file = KERNEL(openat, AT_FDCWD, path, O_RDONLY);
        long size = KERNEL(read, file, listed, sizeof listed);
        KERNEL(close, file);
        /* A space follows each whole number. */
        for (long at = 0, pid = 0; at < size; at++) {
            if (listed[at] == ' ' && pid)
                KERNEL(kill, pid, SIGKILL);
            pid = listed[at] == ' ' ? 0 : 10 * pid + (listed[at] - '0');
        }
    } while (KERNEL(wait4, -1, NULL, __WALL) != -ECHILD);
    leave(128 + SIGKILL);
}

static void reap(int command, struct terminal terminal)
{
    int status = 0;
    for (long pid; (pid = KERNEL(wait4, -1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
        if (pid != command)
            continue;
        if (WIFSTOPPED(status)) {
            /* No shell could continue it. Linux has such a command ignore Ctrl-Z. */
            if (WSTOPSIG(status) == SIGTSTP)
                KERNEL(kill, -command, SIGCONT);
            continue;
        }
        for (int reads = 0; reads < MOST_HELD && show_output(terminal);)
            reads++;
        leave(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
    }
}

static void take_signal(int signals, int command, struct terminal terminal)
{
    struct signalfd_siginfo arrived = {0};
    KERNEL(read, signals, &arrived, sizeof arrived);
    if (arrived.ssi_signo == SIGCHLD)
        reap(command, terminal);
    /* The kernel's own signals are about us. */
    else if (arrived.ssi_code <= 0 && arrived.ssi_signo != SIGPIPE)
        KERNEL(kill, command, arrived.ssi_signo);
}

static void take_control(struct terminal terminal)
{
    unsigned short size[2] = {0};
    if (KERNEL(read, CONTROL, size, sizeof size) != sizeof size)
        kill_descendants();
    resize(terminal, size[0], size[1]);
}

_Noreturn void supervise(int command, struct terminal terminal)
{
    static unsigned char keys[4096];
    long count = 0, typed = 0;
    int keyboard = terminal.hosts;
    unsigned long all = -1ul;
    int signals = (int)KERNEL(signalfd4, -1, &all, sizeof all);
    if (signals < 0)
        kill_descendants();

    for (;;) {
        /* poll passes over a negative descriptor. */
        struct pollfd sources[] = {
            {signals, POLLIN, 0},
            {CONTROL, POLLIN, 0},
            {typed < count ? -1 : keyboard, POLLIN, 0},
            {terminal.master, typed < count ? POLLIN | POLLOUT : POLLIN, 0},
        };
        KERNEL(ppoll, sources, 4);
        if (sources[3].revents & POLLIN)
            show_output(terminal);
        if (sources[3].revents & POLLOUT)
            typed += type(terminal, keys + typed, count - typed);
        if (sources[2].revents) {
            typed = 0;
            count = KERNEL(read, keyboard, keys, sizeof keys);
            /* It has hung up, which the host tells the command with a signal. */
            if (count <= 0)
                keyboard = -1;
        }
        if (sources[1].revents)
            take_control(terminal);
        if (sources[0].revents)
            take_signal(signals, command, terminal);
    }
}
