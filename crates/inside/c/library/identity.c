/* The ids of this process and of its peers. */
#include "library.h"

#include <grp.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define UNCHANGED ((unsigned)-1)
#define MOST_GROUPS 256

static struct identity self;
static bool is_loaded;
/* Whether it gave root up under PR_SET_KEEPCAPS, as setpriv does before it changes its group. */
static bool has_kept_capabilities;
/* What setgroups was given. It does not outlast an execve. */
static gid_t groups[MOST_GROUPS];
static int group_count = -1;

/* The process that last changed its ids. */
static long changed_by;

/*
 * The child of a vfork changes its parent's memory, as cron's does before each job, but not its parent's limits.
 * So those are believed where the two differ.
 */
static void undo_a_childs_changes(void)
{
    struct ids users, its_groups;
    long own = KERNEL(getpid);
    if (own == changed_by || !load_ids(0, USERS, &users) || !load_ids(0, GROUPS, &its_groups))
        return;
    changed_by = own;
    if (users.real == self.users.real && users.effective == self.users.effective
        && its_groups.real == self.groups.real && its_groups.effective == self.groups.effective)
        return;
    self.users = users;
    self.groups = its_groups;
    has_kept_capabilities = false;
    group_count = -1;
}

const struct identity *identity(void)
{
    if (changed_by)
        undo_a_childs_changes();
    /* Not in a constructor, since another library's may run before it. */
    if (!__atomic_load_n(&is_loaded, __ATOMIC_ACQUIRE)) {
        self.pretends = load_ids(0, GROUPS, &self.groups) && load_ids(0, USERS, &self.users);
        if (self.pretends)
            self.truth = (struct owner){(unsigned)KERNEL(getuid), (unsigned)KERNEL(getgid)};
        __atomic_store_n(&is_loaded, true, __ATOMIC_RELEASE);
    }
    return &self;
}

/* A program that confines itself later, as a browser does, may then be unable to read its limits. */
__attribute__((constructor)) static void load_at_the_start(void)
{
    identity();
}

bool is_root(void)
{
    return identity()->pretends && self.users.effective == 0;
}

static bool may_take_any_id(void)
{
    return is_root() || has_kept_capabilities;
}

/* The rule of setresuid, which the other calls are cases of. */
static int change(int which, struct ids wanted)
{
    struct ids *held = which == USERS ? &self.users : &self.groups;
    struct ids next = {
        wanted.real == UNCHANGED ? held->real : wanted.real,
        wanted.effective == UNCHANGED ? held->effective : wanted.effective,
        wanted.saved == UNCHANGED ? held->saved : wanted.saved,
    };
    const unsigned each[] = {next.real, next.effective, next.saved};
    for (int number = 0; number < 3; number++) {
        unsigned id = each[number];
        if (id > LARGEST_ID)
            return outcome(-EINVAL);
        if (!may_take_any_id() && id != held->real && id != held->effective && id != held->saved)
            return outcome(-EPERM);
    }
    if (is_root() && which == USERS && KERNEL(prctl, PR_GET_KEEPCAPS) == 1)
        has_kept_capabilities = true;
    *held = next;
    changed_by = KERNEL(getpid);
    return outcome(store_ids(which, next));
}

/* As setuid: root gives all three ids up, and any other user only changes the effective one. */
static int change_one(int which, unsigned id)
{
    unsigned others = may_take_any_id() ? id : UNCHANGED;
    return change(which, (struct ids){others, id, others});
}

/* As setreuid, where the saved id follows the effective one unless that only returns to the real one. */
static int change_two(int which, unsigned real, unsigned effective)
{
    const struct ids *held = which == USERS ? &self.users : &self.groups;
    unsigned saved = UNCHANGED;
    if (real != UNCHANGED || (effective != UNCHANGED && effective != held->real))
        saved = effective == UNCHANGED ? held->effective : effective;
    return change(which, (struct ids){real, effective, saved});
}

/*
 * The calls for users and for groups are alike. A process that does not pretend has one id and no way to
 * another, so it does not matter that its call reaches only one thread.
 */
#define CALLS_FOR(id, WHICH, held) \
    static unsigned get_##id(void) \
    { \
        return identity()->pretends ? self.held.real : (unsigned)KERNEL(get##id); \
    } \
    static unsigned get_e##id(void) \
    { \
        return identity()->pretends ? self.held.effective : (unsigned)KERNEL(gete##id); \
    } \
    static int get_res##id(unsigned *real, unsigned *effective, unsigned *saved) \
    { \
        if (!identity()->pretends) \
            return outcome(KERNEL(getres##id, real, effective, saved)); \
        *real = self.held.real; \
        *effective = self.held.effective; \
        *saved = self.held.saved; \
        return 0; \
    } \
    static int set_##id(unsigned all) \
    { \
        return identity()->pretends ? change_one(WHICH, all) : outcome(KERNEL(set##id, all)); \
    } \
    static int set_re##id(unsigned real, unsigned effective) \
    { \
        return identity()->pretends ? change_two(WHICH, real, effective) \
                                    : outcome(KERNEL(setre##id, real, effective)); \
    } \
    static int set_res##id(unsigned real, unsigned effective, unsigned saved) \
    { \
        return identity()->pretends ? change(WHICH, (struct ids){real, effective, saved}) \
                                    : outcome(KERNEL(setres##id, real, effective, saved)); \
    } \
    static int set_e##id(unsigned effective) \
    { \
        return set_res##id(UNCHANGED, effective, UNCHANGED); \
    } \
    /* It changes nothing, and returns the old id, by which callers check that it has worked. */ \
    static int set_fs##id(unsigned wanted) \
    { \
        static unsigned last = UNCHANGED; \
        if (!identity()->pretends) \
            return (int)KERNEL(setfs##id, wanted); \
        unsigned old = last == UNCHANGED ? self.held.effective : last; \
        last = wanted == UNCHANGED ? last : wanted; \
        return (int)old; \
    } \
    EXPORT(get##id, get_##id); \
    EXPORT(gete##id, get_e##id); \
    EXPORT(getres##id, get_res##id); \
    EXPORT(set##id, set_##id); \
    EXPORT(sete##id, set_e##id); \
    EXPORT(setre##id, set_re##id); \
    EXPORT(setres##id, set_res##id); \
    EXPORT(setfs##id, set_fs##id)

CALLS_FOR(uid, USERS, users);
CALLS_FOR(gid, GROUPS, groups);

static int set_groups(size_t count, const gid_t *list)
{
    if (!identity()->pretends)
        return outcome(KERNEL(setgroups, count, list));
    if (!may_take_any_id())
        return outcome(-EPERM);
    if (count > MOST_GROUPS)
        return outcome(-EINVAL);
    for (group_count = 0; (size_t)group_count < count; group_count++)
        groups[group_count] = list[group_count];
    return 0;
}
EXPORT(setgroups, set_groups);

/* Those that a login would get. */
static int groups_of_the_user(gid_t *list)
{
    struct passwd entry, *found = NULL;
    char text[2048];
    int count = MOST_GROUPS;
    getpwuid_r(self.users.real, &entry, text, sizeof text, &found);
    if (found && getgrouplist(entry.pw_name, self.groups.real, list, &count) >= 0)
        return count;
    list[0] = self.groups.real;
    return 1;
}

static int get_groups(int room, gid_t *list)
{
    if (!identity()->pretends)
        return outcome(KERNEL(getgroups, room, list));
    gid_t of_the_user[MOST_GROUPS];
    int count = group_count >= 0 ? group_count : groups_of_the_user(of_the_user);
    if (room && room < count)
        return outcome(-EINVAL);
    if (room)
        memcpy(list, group_count >= 0 ? groups : of_the_user, (size_t)count * sizeof *list);
    return count;
}
EXPORT(getgroups, get_groups);

/* su resets every limit, and would thereby end the pretence. */
static int set_and_get_limit(int pid, int resource, const struct rlimit *wanted, struct rlimit *old)
{
    if (identity()->pretends && (resource == USERS || resource == GROUPS)) {
        if (old)
            *old = (struct rlimit){RLIM_INFINITY, RLIM_INFINITY};
        return 0;
    }
    return outcome(KERNEL(prlimit64, pid, resource, wanted, old));
}
EXPORT(prlimit, set_and_get_limit);
EXPORT(prlimit64, set_and_get_limit);

static int set_limit(int resource, const struct rlimit *wanted)
{
    return set_and_get_limit(0, resource, wanted, NULL);
}
EXPORT(setrlimit, set_limit);
EXPORT(setrlimit64, set_limit);

static int get_limit(int resource, struct rlimit *old)
{
    return set_and_get_limit(0, resource, NULL, old);
}
EXPORT(getrlimit, get_limit);
EXPORT(getrlimit64, get_limit);

void pretend_owner_of_process(int pid, struct owner *owner)
{
    struct ids users, its_groups;
    if (pid > 0 && load_ids(pid, USERS, &users) && load_ids(pid, GROUPS, &its_groups))
        *owner = (struct owner){users.effective, its_groups.effective};
}

/* Databases let a client of their Unix socket in by its uid. */
static int get_socket_option(int socket, int level, int name, void *value, socklen_t *size)
{
    long answer = KERNEL(getsockopt, socket, level, name, value, size);
    bool is_a_peer = level == SOL_SOCKET && name == SO_PEERCRED;
    if (answer == 0 && is_a_peer && *size == sizeof(struct ucred) && identity()->pretends) {
        struct ucred *peer = value;
        struct owner owner = {peer->uid, peer->gid};
        pretend_owner_of_process(peer->pid, &owner);
        peer->uid = owner.uid;
        peer->gid = owner.gid;
    }
    return outcome(answer);
}
EXPORT(getsockopt, get_socket_option);
