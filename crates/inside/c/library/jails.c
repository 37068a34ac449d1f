/*
 * chroot, which the container's filter refuses.
 *
 * Paths cannot be made to start elsewhere. So it succeeds only where that makes no difference: for the root that
 * the process has, and for the jails in which some daemons shut themselves up, and use no absolute path.
 */
#include "library.h"

static const char *const jails[] = {"/run/sshd", "/var/empty", "/var/lib/haproxy", "/var/spool/postfix"};
/* The one that this process takes for its root. */
static const char *jail;

bool is_jailed(void)
{
    return jail;
}

static bool is_the_same(const char *one, const char *other)
{
    struct stat ones = {0}, others = {0};
    return KERNEL(newfstatat, AT_FDCWD, one, &ones) == 0 && KERNEL(newfstatat, AT_FDCWD, other, &others) == 0
        && ones.st_dev == others.st_dev && ones.st_ino == others.st_ino;
}

static int change_root(const char *path)
{
    /* apk and rpm do this before each script of a package. */
    if (is_root() && is_the_same(path, "/"))
        return 0;
    for (size_t number = 0; is_root() && number < sizeof jails / sizeof *jails; number++) {
        if (is_the_same(path, jails[number])) {
            jail = jails[number];
            return 0;
        }
    }
    return outcome(KERNEL(chroot, path));
}
EXPORT(chroot, change_root);

static int change_directory(const char *path)
{
    return outcome(KERNEL(chdir, jail && strcmp(path, "/") == 0 ? jail : path));
}
EXPORT(chdir, change_directory);
