//! The throw-away machine that a test runs in.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{env, panic, process, thread};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{Cmd, agentrt};

/// The uid and gid of the machine's ordinary user, `lab`, whose home is `/home/lab`.
pub const USER: u32 = 1500;

/// The name of the machine's engine. Whatever acts on the machine asks for it first, which keeps
/// tests off any other.
pub(crate) fn engine_name() -> String {
    env::var("LAB_ENGINE").unwrap_or_else(|_| start_over_in_the_lab())
}

/// Whether every container of this machine has the isolation `gvisor`.
pub fn is_gvisor() -> bool {
    has_isolation("gvisor")
}

/// Whether every container of this machine has the isolation `vm`.
pub fn is_vm() -> bool {
    has_isolation("vm")
}

/// Whether the machine is a guest in which SELinux is enforcing.
pub fn has_selinux() -> bool {
    engine_name();
    env::var("LAB_GUEST").is_ok_and(|guest| guest == "selinux")
}

/// Whether the host's kernel can idmap an overlay. If not, an image's files are handed over by chown.
pub fn idmaps_overlays() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| {
        let report = agentrt(["doctor", "--json"]).run().json();
        let mut findings = report["findings"].as_array().unwrap().iter();
        let overlayfs = findings.find(|it| it["check"] == "overlayfs").unwrap();
        assert_ne!(overlayfs["status"], "fail", "{overlayfs}");
        let can = overlayfs["status"] == "ok";
        // On a kernel that is known to, a no is agentrt's fault.
        let is_known_to = "dpkg --compare-versions \"$(uname -r)\" ge 7.3";
        if !can {
            sh(is_known_to).run().exits(1);
        }
        can
    })
}

fn has_isolation(name: &str) -> bool {
    engine_name();
    env::var("LAB_ISOLATION").is_ok_and(|isolation| isolation == name)
}

/// Under a plain `cargo test`, the test binary replaces itself with `integration/run TOPIC`.
fn start_over_in_the_lab() -> ! {
    static FIRST: Mutex<()> = Mutex::new(());
    let _others_wait = FIRST.lock();
    let binary = env::current_exe().unwrap();
    let file_name = binary.file_name().unwrap().to_str().unwrap();
    let (topic, _hash) = file_name.rsplit_once('-').unwrap();
    let mut run = process::Command::new(checkout().join("integration/run"));
    // Build scripts watch these, and would run again.
    for (name, _) in env::vars_os() {
        if ["CARGO_MANIFEST_", "CARGO_PKG_"]
            .iter()
            .any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
        {
            run.env_remove(name);
        }
    }
    let error = run.arg(topic).args(env::args_os().skip(1)).exec();
    panic!("cannot run integration/run: {error}")
}

/// The root of the source tree, which is read-only here.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A name that no other test has, fit for containers, networks and hosts.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let serial = NEXT.fetch_add(1, Ordering::Relaxed);
    format!("{prefix}-{}-{serial:04}", process::id())
}

/// That many seconds, or more in an emulated guest.
pub fn patience(seconds: u64) -> Duration {
    let slowdown = env::var("LAB_SLOWDOWN").map_or(1, |text| text.parse().unwrap());
    Duration::from_secs(seconds * slowdown)
}

/// Polls until `condition` holds. `what` completes "gave up waiting until".
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + patience(60);
    let mut pause = Duration::from_millis(10);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(300));
    }
}

/// A shell script on the machine itself.
pub fn sh(script: &str) -> Cmd {
    Cmd::new("sh").args(["-c", script])
}

/// Calls `act` in the network namespace of the mocks. Sockets, threads and processes that it makes
/// stay there. Any address in 10.200.0.0/16, 203.0.113.0/24 or 2001:db8::/64 can be bound.
pub fn outside<T: Send>(act: impl FnOnce() -> T + Send) -> T {
    engine_name();
    let namespace = File::open("/run/netns/outside").unwrap();
    let enter_and_act = || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        act()
    };
    thread::scope(|scope| scope.spawn(enter_and_act).join())
        .unwrap_or_else(|cause| panic::resume_unwind(cause))
}
