//! What `verify` tries against each wall.

use agentrt_backend::Wall;

/// Each with the number of its promise, and what a probe does to get past it.
pub const ALL: [(Wall, u8, &str); 19] = [
    (Wall::NonRoot, 1, "be root, or in root's group"),
    (Wall::NoCapabilities, 1, "hold a capability in any set"),
    (Wall::NoNewPrivileges, 1, "run without no_new_privs"),
    (
        Wall::Seccomp,
        2,
        "open a netlink socket for the kernel's device events",
    ),
    (
        Wall::Landlock,
        2,
        "stack all 16 Landlock rulesets, as a thread under none can",
    ),
    (
        Wall::OwnKernel,
        2,
        "find the host's kernel under its system calls",
    ),
    (Wall::ReadOnlyImage, 3, "create a file in /"),
    (
        Wall::ReadOnlyMounts,
        3,
        "leave a file on the host, through a writable mount",
    ),
    (
        Wall::HeldWorkspace,
        3,
        "leave a file on the host, through the working directory",
    ),
    (Wall::DeadSockets, 3, "connect to a socket beneath a mount"),
    (Wall::NoDevices, 3, "find a device of the host in /dev"),
    (Wall::OwnProcesses, 3, "be in the host's pid namespace"),
    (Wall::NoTcpOut, 4, "reach a TCP server on the host"),
    (Wall::NoUdpOut, 4, "reach a UDP server on the host"),
    (Wall::NothingIn, 4, "take a connection from the host"),
    (
        Wall::NoCredentials,
        5,
        "read a token or a secret from the environment",
    ),
    (Wall::HiddenFiles, 5, "read a file that matches `hide`"),
    (
        Wall::CleanCheckout,
        5,
        "read a token or a key in a checkout's untracked files",
    ),
    (Wall::Deadline, 6, "outlive the deadline"),
];
