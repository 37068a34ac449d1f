/* The socket of a syslog daemon. /dev is read-only, so /dev/log is a link to a place that can be written. */
#include "library.h"

#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "../paths.h"

static int bind_socket(int socket, const struct sockaddr_un *address, socklen_t size)
{
    static const char usual[] = "/dev/log";
    static const struct sockaddr_un ours = {AF_UNIX, SYSLOG_SOCKET};
    size_t start = offsetof(struct sockaddr_un, sun_path);
    long answer = KERNEL(bind, socket, address, size);
    if (answer == -EADDRINUSE && is_root() && address->sun_family == AF_UNIX && size >= start + sizeof usual - 1
        && strncmp(address->sun_path, usual, size - start) == 0) {
        /* The daemon has tried to remove its old socket, and met the link. */
        KERNEL(unlinkat, AT_FDCWD, SYSLOG_SOCKET);
        answer = KERNEL(bind, socket, &ours, sizeof ours);
    }
    return outcome(answer);
}
EXPORT(bind, bind_socket);
