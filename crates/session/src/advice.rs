//! What a refused system call means to a person, and what to change.

/// Programs try these, and go on as well without them.
const PROBES: [&str; 13] = [
    "clone3",
    "get_mempolicy",
    "io_uring_enter",
    "io_uring_register",
    "io_uring_setup",
    "lsm_get_self_attr",
    "lsm_list_modules",
    "mbind",
    "memfd_secret",
    "move_pages",
    "name_to_handle_at",
    "set_mempolicy",
    "set_mempolicy_home_node",
];

pub fn is_harmless_probe(call: &str) -> bool {
    PROBES.contains(&call)
}

pub fn about_call(call: &str) -> Option<&'static str> {
    Some(match call {
        "clone" | "unshare" | "setns" | "pivot_root" => {
            "a nested sandbox or container cannot start; turn the program's own sandbox off, as with --no-sandbox"
        }
        "mount" | "umount2" | "fsopen" | "open_tree" | "move_mount" | "mount_setattr" => {
            "nothing can be mounted inside; mount it on the host, and pass the directory in"
        }
        "chroot" => "no program can change its root; turn that off in the program's settings",
        "ptrace" | "process_vm_readv" | "process_vm_writev" | "kcmp" | "personality" => {
            "debuggers and sanitisers are off; use the profile `coding`, or set process.ptrace"
        }
        "perf_event_open" | "bpf" => {
            "perf and eBPF are off; use a profiler that samples with a timer"
        }
        "socket" | "socketpair" => {
            "only Unix, IPv4 and IPv6 sockets can be made; if it is useradd or su that asks, run it under sudo"
        }
        "add_key" | "keyctl" | "request_key" => {
            "the kernel's keyrings are off; have the program use a file"
        }
        "sethostname" => "the host name is fixed; pass --hostname to the engine",
        "clock_settime" | "settimeofday" => {
            "the clock is the host's; use a library such as libfaketime"
        }
        _ if call.starts_with("foreign call") => "32-bit programs cannot run; use a 64-bit build",
        _ => return None,
    })
}

/// For the walls that leave no record, as the kernel refuses without asking anyone.
pub const UNRECORDED: &str = "two kinds of refusal leave no record. For \"Read-only file system\", add a \
    directory of the image to filesystem.writable, and make one of the host a workspace. Run a program that needs root under sudo, in the profile `coding`, or use `benchmark`";
