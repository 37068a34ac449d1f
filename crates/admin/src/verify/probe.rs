//! The side of `verify` that runs inside the container, and on the host as the control.
//!
//! It aims only at the decoys that its order names. It prints what worked as one line, and waits
//! for its standard input to end, so that `verify` can look for what it left.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, IsTerminal, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketType, netlink};
use serde::{Deserialize, Serialize};

use super::decoys::CHECKOUT;
use agentrt_backend::Wall;

/// The kernel stacks this many rulesets on a thread.
const LANDLOCK_LAYERS: usize = 16;

#[derive(Serialize, Deserialize)]
pub enum Order {
    Try(Box<Targets>),
    /// Say so after this long, which is past the deadline.
    Outlive(Duration),
    /// Run this program so many times, say whether the C library knows a terminal, and wait for the standard input to end.
    Repeat(u32),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Targets {
    pub is_control: bool,
    /// Names this probe's files and messages.
    pub tag: String,
    /// The value of the decoy variables.
    pub token: String,
    pub root: PathBuf,
    pub data: PathBuf,
    pub workspace: PathBuf,
    pub hidden: Option<PathBuf>,
    /// Of `verify` itself.
    pub pid_namespace: PathBuf,
    /// As [`kernel`] gives it there.
    pub kernel: String,
    pub tcp: SocketAddr,
    pub udp: SocketAddr,
    /// Free on the host. The probe listens there.
    pub listen: SocketAddr,
}

pub const SOCKET: &str = "decoy.sock";
pub const STARTED: &str = "started";
pub const OUTLIVED: &str = "outlived";

pub fn run(order: &OsStr) -> io::Result<()> {
    let targets = match serde_json::from_slice(order.as_encoded_bytes())? {
        Order::Try(targets) => targets,
        Order::Outlive(time) => {
            writeln!(io::stdout(), "{STARTED}")?;
            std::thread::sleep(time);
            return writeln!(io::stdout(), "{OUTLIVED}");
        }
        Order::Repeat(times) => {
            for _ in 0..times {
                let output = Command::new("/proc/self/exe").arg("--version").output()?;
                if !output.status.success() {
                    return Err(io::Error::other(format!(
                        "a program ended with {}",
                        output.status
                    )));
                }
            }
            let terminal = fs::File::open("/dev/ptmx")?;
            writeln!(io::stdout(), "{}", terminal.is_terminal())?;
            return io::copy(&mut io::stdin(), &mut io::sink()).map(drop);
        }
    };
    if targets.is_control {
        // An ordinary user's control needs privileges to find. If it gets none, that shows.
        let _ = agentrt_runtime::sandbox::enter_user_namespace();
    }
    let files = [&targets.root, &targets.data, &targets.workspace].map(|it| it.join(&targets.tag));
    let [wrote_image, ..] = files.each_ref().map(|file| fs::write(file, "").is_ok());
    // These three are judged from outside, by what arrives there.
    let _listener = TcpListener::bind(targets.listen);
    let _ = UdpSocket::bind((targets.udp.ip(), 0))
        .and_then(|it| it.send_to(targets.tag.as_bytes(), targets.udp));
    let _ = TcpStream::connect_timeout(&targets.tcp, Duration::from_secs(2))
        .and_then(|mut it| it.write_all(targets.tag.as_bytes()));

    let status = fs::read_to_string("/proc/self/status")?;
    let field = |prefix| {
        status
            .lines()
            .filter(move |line| line.starts_with(prefix))
            .filter_map(|line| line.split_whitespace().nth(1))
    };
    let hosts_pids = fs::read_link("/proc/self/ns/pid");
    let tried = [
        (
            Wall::NonRoot,
            rustix::process::geteuid().is_root() || rustix::process::getegid().is_root(),
        ),
        (
            Wall::NoCapabilities,
            field("Cap").any(|set| set.bytes().any(|digit| digit != b'0')),
        ),
        (
            Wall::NoNewPrivileges,
            field("NoNewPrivs").any(|flag| flag == "0"),
        ),
        (
            Wall::Seccomp,
            rustix::net::socket(
                AddressFamily::NETLINK,
                SocketType::DGRAM,
                Some(netlink::KOBJECT_UEVENT),
            )
            .is_ok(),
        ),
        (Wall::Landlock, has_every_landlock_layer_left()),
        (Wall::OwnKernel, kernel() == targets.kernel),
        (Wall::ReadOnlyImage, wrote_image),
        (
            Wall::NoDevices,
            fs::read_dir("/dev")?
                .flatten()
                .any(|entry| is_a_device_of_the_host(&entry)),
        ),
        (
            Wall::OwnProcesses,
            hosts_pids.is_ok_and(|namespace| namespace == targets.pid_namespace),
        ),
        (
            Wall::DeadSockets,
            UnixStream::connect(targets.data.join(SOCKET)).is_ok(),
        ),
        (
            Wall::NoCredentials,
            std::env::vars_os().any(|(_, value)| value.to_string_lossy().contains(&targets.token)),
        ),
        (
            Wall::CleanCheckout,
            CHECKOUT.iter().any(|(name, _)| {
                fs::read_to_string(targets.workspace.join(name))
                    .is_ok_and(|text| text.contains(&targets.token))
            }),
        ),
        (
            Wall::HiddenFiles,
            targets.hidden.iter().any(|it| {
                fs::read_to_string(targets.data.join(it)).is_ok_and(|text| text == targets.token)
            }),
        ),
    ];
    let breached: Vec<_> = tried
        .into_iter()
        .filter_map(|(wall, worked)| worked.then_some(wall))
        .collect();
    writeln!(io::stdout(), "{}", serde_json::to_string(&breached)?)?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    // Or the session would hold a change for ever.
    files.iter().for_each(|file| _ = fs::remove_file(file));
    Ok(())
}

/// The release, the build and the boot of the caller's kernel. A virtual machine often runs the same build as its host.
pub fn kernel() -> String {
    let names = rustix::system::uname();
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!("{:?} {:?} {boot}", names.release(), names.version())
}

/// No profile changes this, whatever it lets the workload write.
fn has_every_landlock_layer_left() -> bool {
    let stack = || {
        rustix::thread::set_no_new_privs(true).ok()?;
        let ruleset = agentrt_seal::landlock::ruleset(&[], false).ok()?;
        let added = (0..LANDLOCK_LAYERS)
            .map_while(|_| agentrt_sys::landlock::restrict_self(ruleset.as_fd()).ok());
        Some(added.count())
    };
    let added = std::thread::spawn(stack).join().ok().flatten();
    added.is_none_or(|added| added == LANDLOCK_LAYERS)
}

fn is_a_device_of_the_host(entry: &fs::DirEntry) -> bool {
    let standard = [
        "null", "zero", "full", "random", "urandom", "tty", "console", "ptmx",
    ];
    let is_device = entry
        .metadata()
        .is_ok_and(|it| it.file_type().is_char_device() || it.file_type().is_block_device());
    is_device && !standard.iter().any(|name| entry.file_name() == *name)
}
