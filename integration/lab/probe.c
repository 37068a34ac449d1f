/* Makes the system calls that a shell cannot, inside test containers. Each act prints one line:
 * "ok", or the name of the error.
 *
 *   probe syscall NUMBER[,ARGUMENT...]...   each call in a child of its own
 *   probe connect PATH                      to a Unix socket
 *   probe open-write PATH                   without creating it, and without blocking
 *   probe no-new-privs                      prints the flag, which gVisor's /proc leaves out
 *   probe allocate MIB                      and touch every page
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static int report(long result)
{
	const char *name = result == -1 ? strerrorname_np(errno) : "ok";

	dprintf(STDOUT_FILENO, "%s\n", name ? name : "unnamed");
	return result == -1;
}

/* Some calls fork, block or end their caller, so the child reports through shared memory. */
static void call(char *text, int *shared)
{
	unsigned long word[7] = { 0 };
	int status = 0;

	for (int i = 0; i < 7 && text; i++)
		word[i] = strtoul(strsep(&text, ","), NULL, 0);
	*shared = 0;
	pid_t child = fork();
	if (child == 0) {
		alarm(2);
		if (syscall(word[0], word[1], word[2], word[3], word[4], word[5], word[6]) == -1)
			*shared = errno;
		_exit(0);
	}
	if (child == -1 || waitpid(child, &status, 0) == -1)
		exit(2);
	if (WIFSIGNALED(status)) {
		dprintf(STDOUT_FILENO, "signal-%d\n", WTERMSIG(status));
		return;
	}
	errno = *shared;
	report(errno ? -1 : 0);
}

static void *map(size_t size, int sharing)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		exit(report(-1));
	return memory;
}

int main(int argc, char **argv)
{
	const char *act = argc > 2 || (argc > 1 && !strcmp(argv[1], "no-new-privs")) ? argv[1] : "";

	if (!strcmp(act, "syscall")) {
		int *shared = map(sizeof(int), MAP_SHARED);

		for (int i = 2; i < argc; i++)
			call(argv[i], shared);
		return 0;
	}
	if (!strcmp(act, "no-new-privs"))
		return printf("%d\n", prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)) < 0;
	if (!strcmp(act, "connect")) {
		struct sockaddr_un address = { .sun_family = AF_UNIX };

		snprintf(address.sun_path, sizeof(address.sun_path), "%s", argv[2]);
		return report(connect(socket(AF_UNIX, SOCK_STREAM, 0), &address, sizeof(address)));
	}
	if (!strcmp(act, "open-write"))
		return report(open(argv[2], O_WRONLY | O_NONBLOCK));
	if (!strcmp(act, "allocate")) {
		size_t size = strtoul(argv[2], NULL, 0) << 20;

		memset(map(size, MAP_PRIVATE), 1, size);
		return report(0);
	}
	fputs("usage: probe syscall|connect|open-write|no-new-privs|allocate ARGUMENT...\n", stderr);
	return 2;
}
