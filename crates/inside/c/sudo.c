/*
 * sudo, gosu and su-exec: runs a command that takes itself for another user.
 *
 * It has no privilege, so it asks for no password. It keeps the environment, which holds the way to the gate.
 * Where the profile lets nothing pretend, it says so, and does that in front of chown too.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>

#include "freestanding.h"
#include "ids.h"
#include "paths.h"

#define CURE "the operator can allow that with the profile `coding` (sudo) or `benchmark` (root from the start)"
#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
/* So many variables can be added, on the command line and by us. */
#define MORE_VARIABLES 16

#if defined(__x86_64__)
#define MUSL "/lib/ld-musl-x86_64.so.1"
#else
#define MUSL "/lib/ld-musl-aarch64.so.1"
#endif

/* ---- Text ---- */

static const char *own_name;
static char **environment;

/* What follows `prefix` in `text`, or NULL if it does not start so. */
static char *after(const char *text, const char *prefix)
{
    while (*prefix)
        if (*text++ != *prefix++)
            return NULL;
    return (char *)text;
}

static bool equal(const char *one, const char *other)
{
    const char *rest = after(one, other);
    return rest && !*rest;
}

/* The first `wanted` in `text`, or else its end. */
static char *find(const char *text, char wanted)
{
    while (*text && *text != wanted)
        text++;
    return (char *)text;
}

static bool to_number(const char *text, unsigned *number)
{
    unsigned long value = 0;
    const char *digit = text;
    while (*digit >= '0' && *digit <= '9' && value <= LARGEST_ID)
        value = 10 * value + (unsigned)(*digit++ - '0');
    *number = (unsigned)value;
    return digit > text && !*digit && value <= LARGEST_ID;
}

/* Memory that is never given back. A file is read into what is left. */
static char arena[4 << 20];
static size_t arena_used;

/* The pieces as one new string. */
#define JOIN(...) join((const char *[]){__VA_ARGS__, NULL})
static char *join(const char **pieces)
{
    char *start = arena + arena_used;
    for (; *pieces; pieces++)
        for (const char *from = *pieces; *from && arena_used + 1 < sizeof arena; from++)
            arena[arena_used++] = *from;
    arena[arena_used] = '\0';
    arena_used += arena_used + 1 < sizeof arena;
    return start;
}

static char *decimal(unsigned number)
{
    char digits[11];
    put_number(digits, number);
    return JOIN(digits);
}

static void say(const char *what)
{
    const char *line = JOIN(own_name, ": ", what, "\n");
    KERNEL(write, 2, line, length(line));
}

static _Noreturn void fail(const char *why)
{
    say(why);
    leave(1);
}

/* Reads up to `room` bytes. Returns how many, which is 0 for a file that is not there. */
static size_t read_file(const char *path, void *into, size_t room)
{
    long file = KERNEL(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    size_t done = 0;
    for (long count; file >= 0 && (count = KERNEL(read, file, (char *)into + done, room - done)) > 0;)
        done += (size_t)count;
    KERNEL(close, file);
    return done;
}

/* ---- Users and groups ---- */

enum field { NAME, ID = 2, GROUP_ID, HOME = 5, SHELL, FIELDS };

/* Fills `fields` from the line of the table at `path` that has `wanted` for its name or its id. */
static bool look_up(const char *path, const char *wanted, char *fields[FIELDS])
{
    char *text = arena + arena_used;
    size_t size = read_file(path, text, (sizeof arena - arena_used) / 4);
    text[size] = '\0';
    arena_used += size + 1;
    while (*text) {
        char *end = find(text, '\n');
        char *next = *end ? end + 1 : end;
        *end = '\0';
        for (int number = 0; number < FIELDS; number++) {
            fields[number] = text;
            text = find(text, ':');
            if (*text)
                *text++ = '\0';
        }
        if (equal(fields[NAME], wanted) || equal(fields[ID], wanted))
            return true;
        text = next;
    }
    return false;
}

struct user {
    const char *name, *home, *shell;
    unsigned uid, gid;
};

/* `name` may be a number, with or without sudo's `#`, which then needs no entry. */
static bool find_user(const char *name, struct user *user)
{
    char *fields[FIELDS];
    name += *name == '#';
    *user = (struct user){.name = name, .home = "/", .shell = "/bin/sh"};
    if (!look_up("/etc/passwd", name, fields))
        return equal(name, "root") || to_number(name, &user->uid);
    user->name = fields[NAME];
    user->home = fields[HOME];
    if (*fields[SHELL])
        user->shell = fields[SHELL];
    return to_number(fields[ID], &user->uid) && to_number(fields[GROUP_ID], &user->gid);
}

static bool find_group(const char *name, unsigned *gid)
{
    char *fields[FIELDS];
    name += *name == '#';
    return to_number(look_up("/etc/group", name, fields) ? fields[ID] : name, gid);
}

/* ---- The environment ---- */

static const char *variable(const char *name)
{
    for (char **entry = environment; *entry; entry++) {
        const char *rest = after(*entry, name);
        if (rest && *rest == '=')
            return rest + 1;
    }
    return "";
}

/* `assignment` is NAME=VALUE. The caller has left room. */
static void assign(char *assignment)
{
    char *name = JOIN(assignment);
    find(name, '=')[1] = '\0';
    char **entry = environment;
    while (*entry && !after(*entry, name))
        entry++;
    if (!*entry)
        entry[1] = NULL;
    *entry = assignment;
}

/* ---- Running the command ---- */

static long try_to_run(const char *path, char **command)
{
    long failure = KERNEL(execve, path, command, environment);
    if (failure == -ENOEXEC) {
        /* As execvp does for a script with no first line. The caller has left room before `command`. */
        command[-1] = "sh";
        command[0] = (char *)path;
        KERNEL(execve, "/bin/sh", command - 1, environment);
    }
    return failure;
}

static _Noreturn void run(char **command, bool passes_over_ours)
{
    const char *name = command[0];
    bool is_a_path = *find(name, '/');
    long failure = is_a_path ? try_to_run(name, command) : -ENOENT;
    for (char *rest = is_a_path ? "" : JOIN(variable("PATH")); *rest;) {
        const char *directory = rest;
        rest = find(rest, ':');
        if (*rest)
            *rest++ = '\0';
        if (passes_over_ours && equal(directory, DIRECTORY))
            continue;
        long outcome = try_to_run(JOIN(*directory ? directory : ".", "/", name), command);
        if (outcome != -ENOENT && outcome != -ENOTDIR)
            failure = outcome;
    }
    fail(JOIN(name, failure == -ENOENT ? ": command not found" : ": cannot be run"));
}

/* From here on, the process and its descendants take themselves for `user`. */
static void become(struct user user, const struct sock_fprog *filter)
{
    struct ids before;
    if (!load_ids(0, USERS, &before) && KERNEL(seccomp, SECCOMP_SET_MODE_FILTER, 0, filter) < 0)
        fail("the engine's seccomp profile lets no filter be added");
    if (store_ids(USERS, (struct ids){user.uid, user.uid, user.uid}) < 0
        || store_ids(GROUPS, (struct ids){user.gid, user.gid, user.gid}) < 0)
        fail("the hard limits on locks and on resident memory must stay unlimited");
    /* musl reads no /etc/ld.so.preload. */
    const char *preloaded = variable("LD_PRELOAD");
    if (KERNEL(faccessat, AT_FDCWD, MUSL, F_OK) == 0 && !after(preloaded, LIBRARY))
        assign(JOIN("LD_PRELOAD=" LIBRARY, *preloaded ? ":" : "", preloaded));
}

static struct user target(const char *user_name, const char *group_name)
{
    struct user user;
    if (!find_user(user_name, &user))
        fail(JOIN("unknown user ", user_name));
    if (*group_name && !find_group(group_name, &user.gid))
        fail(JOIN("unknown group ", group_name));
    return user;
}

/* ---- gosu USER[:GROUP] COMMAND ---- */

static _Noreturn void gosu(char **arguments, const struct sock_fprog *filter)
{
    if (arguments[0] && equal(arguments[0], "--version")) {
        say("agentrt's stand-in");
        leave(0);
    }
    if (!arguments[0] || !arguments[1])
        fail("give USER[:GROUP] and a command");
    char *group = find(arguments[0], ':');
    if (*group)
        *group++ = '\0';
    struct user user = target(arguments[0], group);
    assign(JOIN("HOME=", user.home));
    become(user, filter);
    run(arguments + 1, false);
}

/* ---- sudo [OPTION...] [NAME=VALUE...] COMMAND ---- */

struct options {
    const char *user, *group, *directory;
    bool keeps_home, sets_home, is_login, wants_shell, needs_no_command, lists, detaches;
};

/* The short option that `word` is the long form of, and what follows its `=`. */
static char short_form(const char *word, const char **value)
{
    static const char *const forms[] = {
        "uuser", "ggroup", "Dchdir", "pprompt", "Epreserve-env", "Hset-home", "ilogin", "sshell",
        "nnon-interactive", "Sstdin", "vvalidate", "kreset-timestamp", "Kremove-timestamp", "llist",
        "Ppreserve-groups", "Aaskpass", "Vversion", "bbackground",
    };
    for (size_t number = 0; number < sizeof forms / sizeof *forms; number++) {
        const char *rest = after(word, forms[number] + 1);
        if (rest && (!*rest || *rest == '=')) {
            *value = rest + (*rest == '=');
            return forms[number][0];
        }
    }
    fail(JOIN("agentrt's stand-in has no option --", word));
}

/* `value` is the rest of the option's word. Returns whether the option takes a value, there or in the next. */
static bool take_option(char option, const char *value, char ***arguments, struct options *options)
{
    bool takes_a_value = *find("ugDp", option);
    if (takes_a_value && !*value && !(value = *(*arguments)++))
        fail("an option lacks its value");
    switch (option) {
    case 'u': options->user = value; break;
    case 'g': options->group = value; break;
    case 'D': options->directory = value; break;
    case 'E': options->keeps_home = true; break;
    case 'H': options->sets_home = true; break;
    case 'i': options->is_login = options->wants_shell = true; break;
    case 's': options->wants_shell = true; break;
    case 'b': options->detaches = true; break;
    case 'l': options->lists = true; break;
    case 'v': case 'k': case 'K': options->needs_no_command = true; break;
    case 'V': say("agentrt's stand-in"); leave(0);
    /* These are about passwords and groups. */
    case 'p': case 'n': case 'S': case 'A': case 'P': break;
    default: fail(JOIN("agentrt's stand-in has no option -", (char[]){option, '\0'}));
    }
    return takes_a_value;
}

/* Returns the command. Assignments go to the environment. */
static char **parse(char **arguments, struct options *options)
{
    while (*arguments) {
        char *word = *arguments;
        if (word[0] != '-') {
            if (!*find(word, '=') || word[0] == '=' || word[0] == '/')
                break;
            assign(*arguments++);
            continue;
        }
        arguments++;
        if (equal(word, "--"))
            break;
        if (word[1] == '-') {
            const char *value = "";
            char option = short_form(word + 2, &value);
            take_option(option, value, &arguments, options);
            continue;
        }
        for (char *option = word + 1; *option && !take_option(*option, option + 1, &arguments, options);)
            option++;
    }
    return arguments;
}

/* As sudo has it, the shell takes each character literally, but for `$`. */
static char *as_a_shell_line(char **command)
{
    char *line = arena + arena_used;
    for (; *command; command++) {
        if (arena_used + 2 * length(*command) + 2 >= sizeof arena)
            fail("the command is too long");
        for (const char *from = *command; *from; from++) {
            if (*find(" \t\n!\"#&'()*;<>?[\\]^`{|}~", *from))
                arena[arena_used++] = '\\';
            arena[arena_used++] = *from;
        }
        arena[arena_used++] = command[1] ? ' ' : '\0';
    }
    return line;
}

static void describe_the_caller(void)
{
    struct ids users = {.real = (unsigned)KERNEL(getuid)};
    struct ids groups = {.real = (unsigned)KERNEL(getgid)};
    load_ids(0, USERS, &users);
    load_ids(0, GROUPS, &groups);
    assign(JOIN("SUDO_USER=", target(decimal(users.real), "").name));
    assign(JOIN("SUDO_UID=", decimal(users.real)));
    assign(JOIN("SUDO_GID=", decimal(groups.real)));
}

static _Noreturn void sudo(char **arguments, const struct sock_fprog *filter)
{
    /* The defaults come first, so that the command line's assignments beat them. */
    const char *home = variable("HOME");
    assign(JOIN("PATH=", variable("PATH"), *variable("PATH") ? ":" : "", SYSTEM_PATH));
    describe_the_caller();
    struct options options = {.user = "root", .group = ""};
    char **command = parse(arguments, &options);
    if (options.lists) {
        const char *rights = "    (ALL : ALL) NOPASSWD: ALL\n";
        KERNEL(write, 1, rights, length(rights));
        leave(0);
    }
    if (!*command && !options.wants_shell) {
        if (options.needs_no_command)
            leave(0);
        fail("give a command");
    }

    struct user user = target(options.user, options.group);
    bool was_home_assigned = variable("HOME") != home;
    if (!was_home_assigned && (!options.keeps_home || options.sets_home || options.is_login))
        assign(JOIN("HOME=", user.home));
    assign(JOIN("USER=", user.name));
    assign(JOIN("LOGNAME=", user.name));
    /* A login goes on where it is if there is no such home. */
    if (options.is_login)
        KERNEL(chdir, user.home);
    if (options.directory && KERNEL(chdir, options.directory) < 0)
        fail(JOIN("cannot change to ", options.directory));
    become(user, filter);

    long child = options.detaches ? KERNEL(clone, SIGCHLD) : 0;
    if (child < 0)
        fail("cannot fork");
    if (child > 0)
        leave(0);
    if (options.wants_shell) {
        if (*command) {
            command[0] = as_a_shell_line(command);
            command[1] = NULL;
            *--command = "-c";
        }
        if (options.is_login)
            *--command = "-l";
        *--command = (char *)user.shell;
    }
    run(command, false);
}

/* ---- chown, where nothing may pretend ---- */

static _Noreturn void chown_after_a_warning(char **command)
{
    char **operand = command + 1;
    while (*operand && **operand == '-' && !after(*operand, "--reference"))
        operand++;
    char *owner = JOIN(*operand ? *operand : "");
    *find(owner, ':') = '\0';
    struct user user;
    if (find_user(owner, &user) && user.uid != KERNEL(getuid))
        say("under agentrt there is no root to give files away; " CURE);
    command[0] = "chown";
    run(command, true);
}

/* `stack` has the count of arguments, the arguments and the variables, as the kernel left them. */
__attribute__((used)) _Noreturn void start(long *stack)
{
    long count = stack[0];
    char **given = (char **)(stack + 1);
    long variables = 0;
    while (given[count + 1 + variables])
        variables++;

    /* Up to four words are put in front of the command. */
    char *room[4 + count + 1];
    char **arguments = room + 4;
    for (long number = 0; number <= count; number++)
        arguments[number] = given[number];
    char *own_environment[variables + count + MORE_VARIABLES];
    environment = own_environment;
    for (long number = 0; number <= variables; number++)
        environment[number] = given[count + 1 + number];

    if (count == 0)
        leave(1);
    own_name = given[0];
    while (*find(own_name, '/'))
        own_name = find(own_name, '/') + 1;
    if (equal(own_name, "chown"))
        chown_after_a_warning(arguments);

    static struct sock_filter steps[256];
    struct sock_fprog filter = {(unsigned short)(read_file(FILTER, steps, sizeof steps) / sizeof *steps), steps};
    if (!filter.len)
        fail("under agentrt there is no root in this container; " CURE);
    if (equal(own_name, "gosu") || equal(own_name, "su-exec"))
        gosu(arguments + 1, &filter);
    sudo(arguments + 1, &filter);
}
