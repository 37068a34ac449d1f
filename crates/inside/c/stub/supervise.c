/*
 * The stub as the command's parent. It is sealed like the command.
 *
 * It relays the terminal, sends the host's signals, and ends the command if its attendant on the host has gone.
 * The command cannot be the stub's own process: gVisor gives all the processes that runsc starts one shared set of
 * resource limits, and resets that at each exec. Only a child has its own.
 */
#include "stub.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

/* gVisor's terminal holds no more than this many reads' worth. */
#define MOST_HELD 64

/* Bytes on their way from one terminal to the other. */
struct buffer {
    unsigned char bytes[16384];
    long count, done;
};

static bool is_pending(const struct buffer *buffer)
{
    return buffer->done < buffer->count;
}

/* Returns the kernel's answer. */
static long fill(struct buffer *buffer, int from)
{
    buffer->done = 0;
    return buffer->count = KERNEL(read, from, buffer->bytes, sizeof buffer->bytes);
}

static struct buffer keys, output;

static void show_output(struct terminal terminal)
{
    long left = output.count - output.done;
    long written = KERNEL(write, terminal.hosts, output.bytes + output.done, left);
    /* What can never be written is dropped. */
    output.done += written == -EAGAIN ? 0 : written < 0 ? left : written;
}

static void show_the_rest(struct terminal terminal)
{
    KERNEL(fcntl, terminal.hosts, F_SETFL, 0);
    for (int reads = 0; reads < MOST_HELD && (is_pending(&output) || fill(&output, terminal.master) > 0); reads++)
        while (is_pending(&output))
            show_output(terminal);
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
        show_the_rest(terminal);
        /*
         * An exec's stub has no parent. If a process that it adopts exits while it does, gVisor finds nobody to take
         * that one's children, and kills the whole container. From here on it looks to pid 1.
         */
        KERNEL(prctl, PR_SET_CHILD_SUBREAPER, 0);
        leave(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
    }
}

static void take_signal(int signals, int command, struct terminal terminal)
{
    struct signalfd_siginfo arrived = {0};
    KERNEL(read, signals, &arrived, sizeof arrived);
    if (arrived.ssi_signo == SIGCHLD)
        reap(command, terminal);
    /* Whoever signals pid 1 means the container's command. The kernel's own signals are about us. */
    else if (KERNEL(getpid) == 1 && arrived.ssi_code <= 0 && arrived.ssi_signo != SIGPIPE)
        KERNEL(kill, command, arrived.ssi_signo);
}

/* src/stub.rs writes these. */
static void take_control(int command, struct terminal terminal)
{
    enum { RESIZE, SIGNAL };
    unsigned short message[3] = {0};
    if (KERNEL(read, CONTROL, message, sizeof message) != sizeof message)
        kill_descendants();
    if (message[0] == RESIZE)
        resize(terminal, message[1], message[2]);
    else
        KERNEL(kill, message[2] ? -1 : command, message[1]);
}

_Noreturn void supervise(int command, struct terminal terminal)
{
    int keyboard = terminal.hosts;
    unsigned long all = -1ul;
    int signals = (int)KERNEL(signalfd4, -1, &all, sizeof all);
    if (signals < 0)
        kill_descendants();
    /* A client that does not read must not keep signals from the command. */
    KERNEL(fcntl, terminal.hosts, F_SETFL, O_NONBLOCK);

    for (;;) {
        /* poll passes over a negative descriptor. */
        struct pollfd sources[] = {
            {signals, POLLIN, 0},
            {CONTROL, POLLIN, 0},
            is_pending(&keys) ? (struct pollfd){terminal.master, POLLOUT, 0} : (struct pollfd){keyboard, POLLIN, 0},
            is_pending(&output) ? (struct pollfd){terminal.hosts, POLLOUT, 0} : (struct pollfd){terminal.master, POLLIN, 0},
        };
        KERNEL(ppoll, sources, 4);
        if (sources[3].revents && (is_pending(&output) || fill(&output, terminal.master) > 0))
            show_output(terminal);
        if (sources[2].revents && is_pending(&keys))
            keys.done += type(terminal, keys.bytes + keys.done, keys.count - keys.done);
        /* If it has hung up, the host tells the command so with a signal. */
        else if (sources[2].revents && fill(&keys, keyboard) <= 0 && keys.count != -EAGAIN)
            keyboard = -1;
        if (sources[1].revents)
            take_control(command, terminal);
        if (sources[0].revents)
            take_signal(signals, command, terminal);
    }
}
