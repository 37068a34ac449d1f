/* Starting another program. */
#include "library.h"

#include <unistd.h>

#include "../paths.h"

#define PRELOAD "LD_PRELOAD="

extern const char *glibcs_version(void) __asm__("gnu_get_libc_version") MAYBE_IMPORTED;

/* The image's own sudo would need its setuid bit, and its gosu goes round the C library. */
static const char *stand_in_for(const char *path, bool searches)
{
    /* The first is for a name that is searched for, on a PATH that may have lost our directory. */
    static const char *const directories[] = {"", "/usr/bin/", "/usr/sbin/", "/usr/local/bin/", "/bin/", "/sbin/"};
    for (size_t number = searches ? 0 : 1; path && number < sizeof directories / sizeof *directories; number++) {
        size_t size = strlen(directories[number]);
        if (strncmp(path, directories[number], size) != 0)
            continue;
        const char *name = path + size;
        if (strcmp(name, "sudo") == 0 || strcmp(name, "gosu") == 0 || strcmp(name, "su-exec") == 0)
            return SUDO;
    }
    return path;
}

/*
 * musl loads this library only for LD_PRELOAD, which su, env and apk leave out. Returns the number of
 * `variables` if it must be added to them, and otherwise -1.
 */
static int count_if_preload_is_lost(char *const *variables)
{
    int count = 0;
    if (glibcs_version || !identity()->pretends)
        return -1;
    for (; variables && variables[count]; count++)
        if (strncmp(variables[count], PRELOAD, sizeof PRELOAD - 1) == 0)
            return -1;
    return count;
}

static int run(const char *path, char *const *arguments, char *const *variables, bool searches)
{
    /* The program would run outside the jail, on the wrong files. */
    if (is_jailed())
        return outcome(-EPERM);
    int count = count_if_preload_is_lost(variables);
    /* On the stack, as the caller may be the child of a vfork. */
    char *with_preload[count + 2];
    if (count >= 0) {
        for (int number = 0; number < count; number++)
            with_preload[number] = variables[number];
        with_preload[count] = PRELOAD LIBRARY;
        with_preload[count + 1] = NULL;
        variables = with_preload;
    }
    if (searches)
        return execvpe(stand_in_for(path, searches), arguments, variables);
    return outcome(KERNEL(execve, stand_in_for(path, searches), arguments, variables));
}

static int run_with_variables(const char *path, char *const *arguments, char *const *variables)
{
    return run(path, arguments, variables, false);
}
EXPORT(execve, run_with_variables);

static int run_path(const char *path, char *const *arguments)
{
    return run(path, arguments, environ, false);
}
EXPORT(execv, run_path);

static int search_and_run(const char *name, char *const *arguments)
{
    return run(name, arguments, environ, true);
}
EXPORT(execvp, search_and_run);

/* AddressSanitizer otherwise stops any program in which another library comes before its own. */
static const char *sanitizer_options(void)
{
    return "verify_asan_link_order=0";
}
EXPORT(__asan_default_options, sanitizer_options);
