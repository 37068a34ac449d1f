/*
 * Root's freedom from files' modes.
 *
 * When the kernel refuses a call of root's, the owner's rights to the file and its directory are widened, the
 * call is made again, and the modes are put back. Any owner could do the same by hand.
 */
#include "library.h"

#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#define NOT_WIDENED ((unsigned)-1)

struct widened {
    int directory;
    const char *path;
    char parent[PATH_MAX];
    unsigned mode, parents_mode;
};

static bool is_refused_to_root(long answer)
{
    return (answer == -EACCES || answer == -EPERM) && is_root();
}

/* Through /proc, since even "." cannot be looked up in a directory that is shut. */
static long set_mode(int directory, const char *path, unsigned mode)
{
    struct whole_path room;
    bool is_the_cwd = directory == AT_FDCWD && !path[0];
    return KERNEL(fchmodat, AT_FDCWD, is_the_cwd ? "/proc/thread-self/cwd" : whole_path(directory, path, &room), mode);
}

/* Returns the mode to put back. */
static unsigned widen_one(int directory, const char *path)
{
    struct stat status = {0};
    if (KERNEL(newfstatat, directory, path, &status, AT_EMPTY_PATH) < 0)
        return NOT_WIDENED;
    unsigned rights = S_ISDIR(status.st_mode) ? S_IRWXU : S_IRUSR | S_IWUSR;
    bool is_widened = (status.st_mode & rights) != rights
        && set_mode(directory, path, status.st_mode | rights) == 0;
    return is_widened ? status.st_mode : NOT_WIDENED;
}

/*
 * Replaces a file that is not really ours with a copy that is. An image has such files where the kernel
 * cannot show root's as the sandbox user's, and only the directories were handed over.
 */
static void take_over(int directory, const char *path, const char *parent)
{
    struct stat old = {0};
    if (KERNEL(newfstatat, directory, path, &old, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(old.st_mode)
        || old.st_uid == identity()->truth.uid)
        return;
    char name[32] = ".agentrt-";
    put_number(name + strlen(name), (unsigned)KERNEL(gettid));
    long beside = KERNEL(openat, directory, *parent ? parent : ".", O_PATH | O_CLOEXEC);
    long from = KERNEL(openat, directory, path, O_RDONLY | O_CLOEXEC);
    long copy = KERNEL(openat, beside, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    long copied;
    do
        copied = KERNEL(sendfile, copy, from, 0, INT_MAX);
    while (copied > 0);
    KERNEL(fchmod, copy, old.st_mode);
    KERNEL(utimensat, copy, 0, &old.st_atim);
    /* After any failure the file stays as it was, and the caller's call fails again. */
    if (copy >= 0 && (copied < 0 || KERNEL(renameat2, beside, name, directory, path) < 0))
        KERNEL(unlinkat, beside, name);
    KERNEL(close, copy);
    KERNEL(close, from);
    KERNEL(close, beside);
}

enum reach {
    /* Only the directory that holds it changes. */
    ITS_NAME,
    ITS_CONTENT,
};

static void widen(struct widened *widened, int directory, const char *path, enum reach reach)
{
    parent_of(path, widened->parent);
    widened->directory = directory;
    widened->path = path;
    widened->parents_mode = widen_one(directory, widened->parent);
    widened->mode = NOT_WIDENED;
    if (reach == ITS_CONTENT) {
        take_over(directory, path, widened->parent);
        widened->mode = widen_one(directory, path);
    }
}

static void restore(const struct widened *widened)
{
    if (widened->mode != NOT_WIDENED)
        set_mode(widened->directory, widened->path, widened->mode);
    if (widened->parents_mode != NOT_WIDENED)
        set_mode(widened->directory, widened->parent, widened->parents_mode);
}

/* One of the files that a call names. */
struct named {
    int directory;
    const char *path;
    enum reach reach;
};

/* Apart from its callers, so that their stacks stay small. */
__attribute__((noinline)) static long call_widened(const struct named files[2], long number, const long argument[5])
{
    struct widened widened[2];
    int count = files[1].path ? 2 : 1;
    for (int file = 0; file < count; file++)
        widen(&widened[file], files[file].directory, files[file].path, files[file].reach);
    long answer = system_call(number, argument[0], argument[1], argument[2], argument[3], argument[4]);
    while (count--)
        restore(&widened[count]);
    return answer;
}

static long call_as_root(const struct named files[2], long number, const long argument[5])
{
    long answer = system_call(number, argument[0], argument[1], argument[2], argument[3], argument[4]);
    return is_refused_to_root(answer) ? call_widened(files, number, argument) : answer;
}

#define FILES(...) ((const struct named[2]){__VA_ARGS__})
#define ARGUMENTS(...) ((const long[5]){__VA_ARGS__})

long look_as_root(long number, int directory, const char *path, long third, long fourth, long fifth)
{
    return call_as_root(FILES({directory, path ? path : "", ITS_NAME}), number,
                        ARGUMENTS(directory, (long)path, third, fourth, fifth));
}

/* On these architectures, a variadic argument arrives as a fixed one would. */
static int open_at(int directory, const char *path, int flags, mode_t mode)
{
    long file = call_as_root(FILES({directory, path, ITS_CONTENT}), SYS_openat,
                             ARGUMENTS(directory, (long)path, flags, mode));
    if (file >= 0 && flags & O_CREAT)
        label_as_the_callers(directory, path, flags & O_EXCL);
    return outcome(file);
}
EXPORT(openat, open_at);
EXPORT(openat64, open_at);

static int open_path(const char *path, int flags, mode_t mode)
{
    return open_at(AT_FDCWD, path, flags, mode);
}
EXPORT(open, open_path);
EXPORT(open64, open_path);

static DIR *open_directory(const char *path)
{
    int file = open_path(path, O_RDONLY | O_DIRECTORY | O_NONBLOCK | O_CLOEXEC, 0);
    DIR *directory = file < 0 ? NULL : fdopendir(file);
    if (file >= 0 && !directory)
        KERNEL(close, file);
    return directory;
}
EXPORT(opendir, open_directory);

/* glibc has its fopen under a second name, and musl has dlsym in every program. */
extern FILE *glibcs_fopen(const char *, const char *) __asm__("_IO_fopen") MAYBE_IMPORTED;
extern void *maybe_dlsym(void *, const char *) __asm__("dlsym") MAYBE_IMPORTED;

__attribute__((noinline)) static FILE *open_stream_widened(__typeof(fopen) *real, const char *path, const char *how)
{
    struct widened widened;
    widen(&widened, AT_FDCWD, path, ITS_CONTENT);
    FILE *stream = real(path, how);
    restore(&widened);
    return stream;
}

static FILE *open_stream(const char *path, const char *how)
{
    __typeof(fopen) *real = glibcs_fopen ? glibcs_fopen : (__typeof(real))maybe_dlsym(RTLD_NEXT, "fopen");
    FILE *stream = real(path, how);
    return !stream && is_refused_to_root(-errno) ? open_stream_widened(real, path, how) : stream;
}
EXPORT(fopen, open_stream);
EXPORT(fopen64, open_stream);

static int make_directory_at(int directory, const char *path, mode_t mode)
{
    long answer = call_as_root(FILES({directory, path, ITS_NAME}), SYS_mkdirat, ARGUMENTS(directory, (long)path, mode));
    if (answer == 0)
        label_as_the_callers(directory, path, true);
    return outcome(answer);
}
EXPORT(mkdirat, make_directory_at);

static int make_directory(const char *path, mode_t mode)
{
    return make_directory_at(AT_FDCWD, path, mode);
}
EXPORT(mkdir, make_directory);

static int remove_at(int directory, const char *path, int flags)
{
    return outcome(call_as_root(FILES({directory, path, ITS_NAME}), SYS_unlinkat, ARGUMENTS(directory, (long)path, flags)));
}
EXPORT(unlinkat, remove_at);

static int remove_file(const char *path)
{
    return remove_at(AT_FDCWD, path, 0);
}
EXPORT(unlink, remove_file);

static int remove_directory(const char *path)
{
    return remove_at(AT_FDCWD, path, AT_REMOVEDIR);
}
EXPORT(rmdir, remove_directory);

static int rename_with_flags(int from, const char *old, int to, const char *new, unsigned flags)
{
    return outcome(call_as_root(FILES({from, old, ITS_NAME}, {to, new, ITS_NAME}), SYS_renameat2,
                                ARGUMENTS(from, (long)old, to, (long)new, flags)));
}
EXPORT(renameat2, rename_with_flags);

static int rename_at(int from, const char *old, int to, const char *new)
{
    return rename_with_flags(from, old, to, new, 0);
}
EXPORT(renameat, rename_at);

static int rename_path(const char *old, const char *new)
{
    return rename_at(AT_FDCWD, old, AT_FDCWD, new);
}
EXPORT(rename, rename_path);

static int link_at(int from, const char *old, int to, const char *new, int flags)
{
    return outcome(call_as_root(FILES({from, old, ITS_CONTENT}, {to, new, ITS_NAME}), SYS_linkat,
                                ARGUMENTS(from, (long)old, to, (long)new, flags)));
}
EXPORT(linkat, link_at);

static int link_path(const char *old, const char *new)
{
    return link_at(AT_FDCWD, old, AT_FDCWD, new, 0);
}
EXPORT(link, link_path);

static int symlink_at(const char *target, int directory, const char *path)
{
    return outcome(call_as_root(FILES({directory, path, ITS_NAME}), SYS_symlinkat,
                                ARGUMENTS((long)target, directory, (long)path)));
}
EXPORT(symlinkat, symlink_at);

static int symlink_path(const char *target, const char *path)
{
    return symlink_at(target, AT_FDCWD, path);
}
EXPORT(symlink, symlink_path);

__attribute__((noinline)) static int change_mode_taking_over(int directory, const char *path, mode_t mode)
{
    struct widened widened;
    widen(&widened, directory, path, ITS_CONTENT);
    restore(&widened);
    return outcome(KERNEL(fchmodat, directory, path, mode));
}

static int change_mode_at(int directory, const char *path, mode_t mode, int flags)
{
    /* The kernel's call has no flags. Both C libraries refuse to change a symlink's own mode. */
    struct stat status = {0};
    if (flags & ~AT_SYMLINK_NOFOLLOW)
        return outcome(-EINVAL);
    if (flags && KERNEL(newfstatat, directory, path, &status, flags) == 0 && S_ISLNK(status.st_mode))
        return outcome(-EOPNOTSUPP);
    long answer = KERNEL(fchmodat, directory, path, mode);
    return is_refused_to_root(answer) ? change_mode_taking_over(directory, path, mode) : outcome(answer);
}
EXPORT(fchmodat, change_mode_at);

static int change_mode(const char *path, mode_t mode)
{
    return change_mode_at(AT_FDCWD, path, mode, 0);
}
EXPORT(chmod, change_mode);

static int check_access_at(int directory, const char *path, int wanted, int flags)
{
    long answer = flags ? KERNEL(faccessat2, directory, path, wanted, flags) : KERNEL(faccessat, directory, path, wanted);
    /* Root may read and write any file. For a read-only mount, the kernel's answer is EROFS. */
    if (answer == -EACCES && is_root() && wanted & (R_OK | W_OK))
        answer = KERNEL(faccessat, directory, path, wanted & X_OK);
    return outcome(answer);
}
EXPORT(faccessat, check_access_at);

static int check_access(const char *path, int wanted)
{
    return check_access_at(AT_FDCWD, path, wanted, 0);
}
EXPORT(access, check_access);
EXPORT(eaccess, check_access);
EXPORT(euidaccess, check_access);

/* A package's files may come with capabilities, which would have no effect here. */
static int outcome_of_an_attribute(long answer, const char *name)
{
    return outcome(is_refused_to_root(answer) && strcmp(name, "security.capability") == 0 ? 0 : answer);
}

static int set_attribute_of_path(const char *path, const char *name, const void *value, size_t size, int flags)
{
    return outcome_of_an_attribute(KERNEL(setxattr, path, name, value, size, flags), name);
}
EXPORT(setxattr, set_attribute_of_path);

static int set_attribute_of_file(int file, const char *name, const void *value, size_t size, int flags)
{
    return outcome_of_an_attribute(KERNEL(fsetxattr, file, name, value, size, flags), name);
}
EXPORT(fsetxattr, set_attribute_of_file);
