//! What runs inside a container: the [`stub`] that seals a command under gVisor, and the parts by which
//! programs can take themselves for root.
//!
//! None of those parts is trusted or privileged. To the kernel, every process stays the sandbox user.
//!
//! | Part | Job |
//! |---|---|
//! | `sudo`, also named `gosu` and `su-exec` | Stacks the filter, stores the pretended ids, and runs a command. |
//! | [`filter()`] | Has the calls that only root may make succeed without effect, in any program. |
//! | The library, which every dynamic program loads | Answers for the pretended ids, and keeps pretended owners of files. |

mod filter;
pub mod stub;

pub use filter::{bytes as filter_bytes, encode, filter};

/// Where the [`files`] are. `c/paths.h` has the same names.
pub const DIRECTORY: &str = "/dev/agentrt/bin";
pub const LIBRARY: &str = "libpretend.so";
/// Where `/dev/log` leads.
pub const SYSLOG_SOCKET: &str = "/run/syslog.socket";
const FILTER: &str = "filter.bpf";
const SUDO: &str = "sudo";

/// The soft limit that holds `id` as a pretended real and effective one, if it fits. See `c/ids.h`.
pub fn limit_for(id: u32) -> Option<u64> {
    (id < 1 << 31).then(|| 1 << 62 | u64::from(id) << 31 | u64::from(id))
}

/// The effective id that such a `limit` holds, if it holds one.
pub fn id_in(limit: u64) -> Option<u32> {
    (limit >> 62 == 1).then_some(limit as u32 & (u32::MAX >> 1))
}

/// The extended attribute that holds a file's pretended owner.
pub const OWNER_ATTRIBUTE: &str = "user.agentrt.owner";

/// The value of [`OWNER_ATTRIBUTE`].
pub fn owner_label(uid: u32, gid: u32) -> Vec<u8> {
    [uid.to_ne_bytes(), gid.to_ne_bytes()].concat()
}

/// The uid and gid in a value of [`OWNER_ATTRIBUTE`].
pub fn labelled_owner(label: &[u8]) -> Option<(u32, u32)> {
    match label.as_chunks() {
        ([uid, gid], []) => Some((u32::from_ne_bytes(*uid), u32::from_ne_bytes(*gid))),
        _ => None,
    }
}

pub enum File {
    Content(Vec<u8>),
    Link(&'static str),
}

/// The entries of [`DIRECTORY`]. Unless root `may_be_pretended`, the programs only name the cure.
pub fn files(may_be_pretended: bool) -> Vec<(&'static str, File)> {
    let sudo = include_bytes!(concat!(env!("OUT_DIR"), "/sudo"));
    let library = include_bytes!(concat!(env!("OUT_DIR"), "/library.so"));
    let mut files = vec![
        (SUDO, File::Content(sudo.into())),
        ("gosu", File::Link(SUDO)),
        ("su-exec", File::Link(SUDO)),
    ];
    if may_be_pretended {
        files.push((LIBRARY, File::Content(library.into())));
        files.push((FILTER, File::Content(filter::bytes())));
    } else {
        files.push(("chown", File::Link(SUDO)));
    }
    files
}
