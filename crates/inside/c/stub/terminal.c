/*
 * What gVisor's terminals leave undone.
 *
 * They send no SIGWINCH. For Ctrl-C, Ctrl-\ and Ctrl-Z they send the signal and pass the key on as well, even to an
 * editor that has turned ISIG off. Linux does one or the other, and so does this.
 */
#include "stub.h"

#include <asm/ioctls.h>
#include <asm/termios.h>

static const struct {
    int key, signal;
} SIGNAL_KEYS[] = {{VINTR, SIGINT}, {VQUIT, SIGQUIT}, {VSUSP, SIGTSTP}};
#define SIGNAL_KEY_COUNT (sizeof SIGNAL_KEYS / sizeof *SIGNAL_KEYS)

static void signal_foreground(struct terminal terminal, int signal)
{
    int group = 0;
    if (KERNEL(ioctl, terminal.slave, TIOCGPGRP, &group) == 0 && group > 1 && group != KERNEL(getpid))
        KERNEL(kill, -group, signal);
}

void resize(struct terminal terminal, unsigned short rows, unsigned short columns)
{
    struct winsize before = {0}, size = {.ws_row = rows, .ws_col = columns};
    KERNEL(ioctl, terminal.master, TIOCGWINSZ, &before);
    if ((before.ws_row != rows || before.ws_col != columns) && KERNEL(ioctl, terminal.master, TIOCSWINSZ, &size) == 0)
        signal_foreground(terminal, SIGWINCH);
}

/* 0 if `key` stands for none. */
static int signal_of(const struct termios *modes, unsigned char key)
{
    for (unsigned number = 0; number < SIGNAL_KEY_COUNT; number++)
        if (modes->c_cc[SIGNAL_KEYS[number].key] == key)
            return SIGNAL_KEYS[number].signal;
    return 0;
}

static long write_keys(struct terminal terminal, const unsigned char *keys, long count)
{
    long written = KERNEL(write, terminal.master, keys, count);
    /* What can never be written is dropped. */
    return written == -EAGAIN ? 0 : written < 0 ? count : written;
}

/* For as long as this takes, other keys stand for the signals. */
static long write_as_text(struct terminal terminal, const struct termios *modes, const unsigned char *key)
{
    struct termios meanwhile = *modes;
    for (unsigned number = 0; number < SIGNAL_KEY_COUNT; number++)
        meanwhile.c_cc[SIGNAL_KEYS[number].key] = *key == 0xff ? 0xfe : 0xff;
    KERNEL(ioctl, terminal.master, TCSETS, &meanwhile);
    long written = write_keys(terminal, key, 1);
    /* The program may have answered the key with new modes, which must stay. */
    KERNEL(ioctl, terminal.master, TCGETS, &meanwhile);
    for (unsigned number = 0; number < SIGNAL_KEY_COUNT; number++)
        meanwhile.c_cc[SIGNAL_KEYS[number].key] = modes->c_cc[SIGNAL_KEYS[number].key];
    KERNEL(ioctl, terminal.master, TCSETS, &meanwhile);
    return written;
}

long type(struct terminal terminal, const unsigned char *keys, long count)
{
    struct termios modes = {0};
    KERNEL(ioctl, terminal.master, TCGETS, &modes);
    long plain = 0;
    while (plain < count && !signal_of(&modes, keys[plain]))
        plain++;
    if (plain)
        return write_keys(terminal, keys, plain);
    /* A key that is set to NUL is turned off. */
    if (!(modes.c_lflag & ISIG) || *keys == 0)
        return write_as_text(terminal, &modes, keys);
    if (modes.c_lflag & ECHO)
        KERNEL(write, terminal.hosts, ((char[]){'^', (char)(*keys ^ 0x40)}), 2);
    signal_foreground(terminal, signal_of(&modes, *keys));
    return 1;
}
