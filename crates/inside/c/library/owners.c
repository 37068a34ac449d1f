/*
 * The owners of files.
 *
 * Every file that the container can write is really the sandbox user's. chown keeps the owner that was asked
 * for in an extended attribute, the label, and stat reads it. A file with no label belongs to whoever asks,
 * which satisfies the many programs that insist on owning their files.
 */
#include "library.h"

#define LABEL "user.agentrt.owner"

const char *whole_path(int directory, const char *path, struct whole_path *room)
{
    if (path[0] == '/' || directory == AT_FDCWD)
        return path[0] ? path : ".";
    static const char descriptors[] = "/proc/thread-self/fd/";
    memcpy(room->text, descriptors, sizeof descriptors);
    char *end = put_number(room->text + sizeof descriptors - 1, (unsigned)directory);
    if (path[0]) {
        size_t size = strnlen(path, PATH_MAX - 2);
        *end++ = '/';
        memcpy(end, path, size);
        end[size] = '\0';
    }
    return room->text;
}

void parent_of(const char *path, char parent[PATH_MAX])
{
    size_t size = strnlen(path, PATH_MAX - 1);
    while (size > 1 && path[size - 1] == '/')
        size--;
    while (size > 0 && path[size - 1] != '/')
        size--;
    memcpy(parent, path, size);
    parent[size] = '\0';
}

/* The kernel keeps a user's attributes on no other kind of file. */
static bool can_have_a_label(unsigned mode)
{
    return S_ISREG(mode) || S_ISDIR(mode);
}

/* Reading a label takes the right to read the file, and writing one the right to write it. */
static long use_label(long call, int directory, const char *path, unsigned mode, struct owner *label)
{
    struct whole_path room;
    const char *whole = whole_path(directory, path, &room);
    long answer = system_call(call, (long)whole, (long)LABEL, (long)label, sizeof *label, 0);
    if (answer == -EACCES && KERNEL(fchmodat, AT_FDCWD, whole, mode | S_IRUSR | S_IWUSR) == 0) {
        answer = system_call(call, (long)whole, (long)LABEL, (long)label, sizeof *label, 0);
        KERNEL(fchmodat, AT_FDCWD, whole, mode);
    }
    return answer;
}

static bool read_label(int directory, const char *path, unsigned mode, struct owner *owner)
{
    struct owner label;
    /* By descriptor is the quickest, where that works. */
    long size = path[0] ? -EBADF : KERNEL(fgetxattr, directory, LABEL, &label, sizeof label);
    if (size == -EBADF || size == -EACCES)
        size = use_label(SYS_getxattr, directory, path, mode, &label);
    if (size == sizeof label)
        *owner = label;
    return size == sizeof label;
}

/* The pid in "/proc/PID", by whose owner ps and start-stop-daemon tell a process's user. Otherwise 0. */
static int process_at(const char *path)
{
    int pid = 0;
    if (strncmp(path, "/proc/", 6) != 0)
        return 0;
    for (path += 6; *path >= '0' && *path <= '9' && pid < INT_MAX / 100; path++)
        pid = 10 * pid + (*path - '0');
    return *path && strcmp(path, "/") != 0 ? 0 : pid;
}

/* `owner` is the true one of the file, which has this `mode`. */
static struct owner pretended_owner(int directory, const char *path, unsigned mode, struct owner owner)
{
    const struct identity *self = identity();
    if (!self->pretends || owner.uid != self->truth.uid)
        return owner;
    path = path ? path : "";
    if (process_at(path)) {
        pretend_owner_of_process(process_at(path), &owner);
        return owner;
    }
    if (can_have_a_label(mode) && read_label(directory, path, mode, &owner))
        return owner;
    /* With a group of its own, it is one of root's files of the image, such as a key for ssl-cert. */
    if (owner.gid != self->truth.gid)
        return (struct owner){0, owner.gid};
    return (struct owner){self->users.effective, self->groups.effective};
}

/* On these architectures, both C libraries lay `struct stat` out as the kernel does. */
static int finish_stat(long answer, int directory, const char *path, struct stat *status)
{
    if (answer == 0) {
        struct owner truth = {status->st_uid, status->st_gid};
        struct owner owner = pretended_owner(directory, path, status->st_mode, truth);
        status->st_uid = owner.uid;
        status->st_gid = owner.gid;
    }
    return outcome(answer);
}

static int stat_at(int directory, const char *path, struct stat *status, int flags)
{
    return finish_stat(look_as_root(SYS_newfstatat, directory, path, (long)status, flags, 0), directory, path, status);
}

static int stat_path(const char *path, struct stat *status)
{
    return stat_at(AT_FDCWD, path, status, 0);
}

static int stat_link(const char *path, struct stat *status)
{
    return stat_at(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

static int stat_file(int file, struct stat *status)
{
    return finish_stat(KERNEL(fstat, file, status), file, "", status);
}

/* Programs that were built against a glibc before 2.33 call these, with the version of the layout. */
#define VERSION __attribute__((unused)) int version

static int old_stat_at(VERSION, int directory, const char *path, struct stat *status, int flags)
{
    return stat_at(directory, path, status, flags);
}

static int old_stat_path(VERSION, const char *path, struct stat *status)
{
    return stat_path(path, status);
}

static int old_stat_link(VERSION, const char *path, struct stat *status)
{
    return stat_link(path, status);
}

static int old_stat_file(VERSION, int file, struct stat *status)
{
    return stat_file(file, status);
}

#define EXPORT_WITH_64(name, function) \
    EXPORT(name, function); \
    EXPORT(name##64, function)
EXPORT_WITH_64(fstatat, stat_at);
EXPORT_WITH_64(stat, stat_path);
EXPORT_WITH_64(lstat, stat_link);
EXPORT_WITH_64(fstat, stat_file);
EXPORT_WITH_64(__fxstatat, old_stat_at);
EXPORT_WITH_64(__xstat, old_stat_path);
EXPORT_WITH_64(__lxstat, old_stat_link);
EXPORT_WITH_64(__fxstat, old_stat_file);

static int stat_extended(int directory, const char *path, int flags, unsigned wanted, struct statx *status)
{
    long answer = look_as_root(SYS_statx, directory, path, flags, wanted, (long)status);
    if (answer == 0) {
        struct owner truth = {status->stx_uid, status->stx_gid};
        struct owner owner = pretended_owner(directory, path, status->stx_mode, truth);
        status->stx_uid = owner.uid;
        status->stx_gid = owner.gid;
    }
    return outcome(answer);
}
EXPORT(statx, stat_extended);

/* Where no label can be kept, the file goes on belonging to whoever asks. */
static void write_label(int directory, const char *path, unsigned mode, struct owner owner)
{
    use_label(SYS_setxattr, directory, path, mode, &owner);
}

__attribute__((noinline)) static void label_new_file(int directory, const char *path)
{
    char parent[PATH_MAX];
    struct stat around = {0}, status = {0};
    struct owner parents, owner = {identity()->users.effective, identity()->groups.effective};
    parent_of(path, parent);
    bool is_in_anothers = KERNEL(newfstatat, directory, parent, &around, AT_EMPTY_PATH) == 0
        && read_label(directory, parent, around.st_mode, &parents);
    /* Root's files need no label, but where another user will ask. */
    if ((is_root() && !is_in_anothers) || KERNEL(newfstatat, directory, path, &status) < 0)
        return;
    if (is_in_anothers && around.st_mode & S_ISGID)
        owner.gid = parents.gid;
    bool is_new = S_ISDIR(status.st_mode) || (S_ISREG(status.st_mode) && status.st_size == 0);
    if (is_new && !read_label(directory, path, status.st_mode, &parents))
        write_label(directory, path, status.st_mode, owner);
}

void label_as_the_callers(int directory, const char *path, bool is_surely_new)
{
    if (identity()->pretends && (is_surely_new || !is_root()))
        label_new_file(directory, path);
}

static int change_owner_at(int directory, const char *path, uid_t uid, gid_t gid, int flags)
{
    if (!identity()->pretends)
        return outcome(KERNEL(fchownat, directory, path, uid, gid, flags));
    struct stat status = {0};
    if (stat_at(directory, path, &status, flags) < 0)
        return -1;
    struct owner owner = {uid == (uid_t)-1 ? status.st_uid : uid, gid == (gid_t)-1 ? status.st_gid : gid};
    if (!is_root() && owner.uid != status.st_uid)
        return outcome(-EPERM);
    /* A package manager gives every file to root, and a label for each would double its work. */
    if (can_have_a_label(status.st_mode) && (owner.uid != status.st_uid || owner.gid != status.st_gid))
        write_label(directory, path, status.st_mode, owner);
    return 0;
}
EXPORT(fchownat, change_owner_at);

static int change_owner_of_path(const char *path, uid_t uid, gid_t gid)
{
    return change_owner_at(AT_FDCWD, path, uid, gid, 0);
}
EXPORT(chown, change_owner_of_path);

static int change_owner_of_link(const char *path, uid_t uid, gid_t gid)
{
    return change_owner_at(AT_FDCWD, path, uid, gid, AT_SYMLINK_NOFOLLOW);
}
EXPORT(lchown, change_owner_of_link);

static int change_owner_of_file(int file, uid_t uid, gid_t gid)
{
    if (!identity()->pretends)
        return outcome(KERNEL(fchown, file, uid, gid));
    return change_owner_at(file, "", uid, gid, AT_EMPTY_PATH);
}
EXPORT(fchown, change_owner_of_file);
