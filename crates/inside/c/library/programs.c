/* Starting another program. */
#include "library.h"

#include <stdlib.h>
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

/* musl loads this library only for LD_PRELOAD, which su, env, apk and OpenRC leave out. */
static bool needs_the_variable(void)
{
    return !glibcs_version && identity()->pretends;
}

/* The value of LD_PRELOAD among `variables`. Sets `count` to their number. */
static const char *preloaded_by(char *const *variables, size_t *count)
{
    const char *value = "";
    for (*count = 0; variables && variables[*count]; ++*count)
        if (!*value && strncmp(variables[*count], PRELOAD, sizeof PRELOAD - 1) == 0)
            value = variables[*count] + sizeof PRELOAD - 1;
    return value;
}

static int run(const char *path, char *const *arguments, char *const *variables, bool searches)
{
    /* The program would run outside the jail, on the wrong files. */
    if (is_jailed())
        return outcome(-EPERM);
    size_t count = 0;
    const char *others = needs_the_variable() ? preloaded_by(variables, &count) : LIBRARY;
    /* On the stack, as the caller may be the child of a vfork. */
    char *with_preload[count + 2];
    char preload[sizeof PRELOAD LIBRARY + 1 + strlen(others)];
    if (!strstr(others, LIBRARY)) {
        strcpy(stpcpy(preload, *others ? PRELOAD LIBRARY ":" : PRELOAD LIBRARY), others);
        size_t kept = 0;
        for (size_t number = 0; number < count; number++)
            if (strncmp(variables[number], PRELOAD, sizeof PRELOAD - 1) != 0)
                with_preload[kept++] = variables[number];
        with_preload[kept] = preload;
        with_preload[kept + 1] = NULL;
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

/* posix_spawn and system do not come through this library, so the variable must not leave the environment. */
static int remove_variable(const char *name)
{
    if (!name || !*name || strchr(name, '='))
        return outcome(-EINVAL);
    if (strcmp(name, "LD_PRELOAD") == 0 && needs_the_variable())
        return setenv(name, LIBRARY, true);
    /* Both C libraries take a name with no value for one to remove. */
    return putenv((char *)name);
}
EXPORT(unsetenv, remove_variable);

/* AddressSanitizer otherwise stops any program in which another library comes before its own. */
static const char *sanitizer_options(void)
{
    return "verify_asan_link_order=0";
}
EXPORT(__asan_default_options, sanitizer_options);
