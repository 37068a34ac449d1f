//! gVisor's trace on the wire: the points that are asked for, and the fields of them that are read.
//!
//! The field numbers are those of `pkg/sentry/seccheck/points` in gVisor's source. A command's variables arrive
//! too, as field 4 of [`Execve`]. That is not declared here, so they are never even copied.

use libc::c_long;
use prost::Message;
use serde_json::{Value, json};

/// `Handshake { version: 1 }`
pub(super) const HANDSHAKE: [u8; 2] = [8, 1];

pub(super) const EXECS: [c_long; 2] = [libc::SYS_execve, libc::SYS_execveat];
pub(super) const FORKS: &[c_long] = &[
    libc::SYS_clone,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_fork,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_vfork,
];

/// runsc's `--pod-init-config`, for a recorder at `socket`.
pub(in crate::gvisor) fn settings(socket: &str) -> Value {
    let point = |name: &str, context: &[&str]| json!({"name": name, "context_fields": context});
    let mut points = vec![
        point("sentry/clone", &["group_id"]),
        point("sentry/execve", &["thread_id", "group_id", "cwd"]),
    ];
    for call in EXECS {
        // gVisor gives a call's exit the context that was asked for at its entry.
        for side in ["enter", "exit"] {
            points.push(point(
                &format!("syscall/sysno/{call}/{side}"),
                &["thread_id"],
            ));
        }
    }
    points.extend(
        FORKS
            .iter()
            .map(|call| point(&format!("syscall/sysno/{call}/exit"), &[])),
    );
    // With so many retries, a recorder that is slow holds the workload up, and loses nothing.
    let sink = json!({"name": "remote", "config": {"endpoint": socket, "retries": i32::MAX}});
    json!({"trace_session": {"name": "Default", "points": points, "sinks": [sink]}})
}

#[derive(Message)]
pub(super) struct Context {
    #[prost(uint32, tag = "2")]
    pub thread: u32,
    #[prost(uint32, tag = "4")]
    pub process: u32,
    #[prost(string, tag = "8")]
    pub cwd: String,
}

#[derive(Message)]
pub(super) struct Fork {
    #[prost(message, required, tag = "1")]
    pub parent: Context,
    /// That of the parent, for a new thread.
    #[prost(uint32, tag = "4")]
    pub process: u32,
}

/// It is sent once the program has been loaded.
#[derive(Message)]
pub(super) struct Execve {
    #[prost(message, required, tag = "1")]
    pub context: Context,
    #[prost(string, tag = "2")]
    pub path: String,
    #[prost(string, repeated, tag = "3")]
    pub argv: Vec<String>,
}

/// A system call in numbers alone, so no workload can make it unsendable.
#[derive(Message)]
pub(super) struct Call {
    #[prost(message, required, tag = "1")]
    pub context: Context,
    /// `None` at its entry.
    #[prost(message, optional, tag = "2")]
    pub exit: Option<Exit>,
    #[prost(int64, tag = "4")]
    pub number: c_long,
}

#[derive(Message)]
pub(super) struct Exit {
    #[prost(int32, tag = "2")]
    pub errno: i32,
}

pub(super) enum Point {
    Fork(Fork),
    Execve(Execve),
    Call(Call),
}

/// One message, and how many gVisor has failed to send so far. Its header is the header's length and the message's
/// type, in two bytes each, and that count in four.
pub(super) fn decode(message: &[u8]) -> Option<(Point, u32)> {
    let &[l0, l1, t0, t1, d0, d1, d2, d3] = message.first_chunk()?;
    let body = message.get(usize::from(u16::from_le_bytes([l0, l1]))..)?;
    let point = match u16::from_le_bytes([t0, t1]) {
        2 => Point::Fork(Fork::decode(body).ok()?),
        3 => Point::Execve(Execve::decode(body).ok()?),
        6 => Point::Call(Call::decode(body).ok()?),
        _ => return None,
    };
    Some((point, u32::from_le_bytes([d0, d1, d2, d3])))
}
