//! QEMU and virtiofsd: starting them, and telling why the machine has stopped.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use agentrt_linux::child::shell_status;
use agentrt_linux::fd;
use agentrt_linux::processes::open_pidfd;
use nix::sys::signal::SigSet;

use super::guest::{self, network};
use super::jail::{INITRAMFS, KERNEL};
use super::parts::Parts;
use super::size::Size;
use crate::stand_in::attendant::{inherited, readable};
use crate::stand_in::jail::ROOTFS;

/// So much of the console's end is kept, and so many of its lines are shown.
const CONSOLE_BYTES: usize = 4096;
const CONSOLE_LINES: usize = 8;
/// How long QEMU gets to exit by itself once the link has closed, so that its own status can be told.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct Machine {
    qemu: Program,
    virtiofsd: Program,
    /// Returns the console's last bytes, once both have exited.
    console: JoinHandle<VecDeque<u8>>,
}

struct Program {
    child: Child,
    pidfd: OwnedFd,
}

impl Machine {
    /// In the jail. Also returns the host's end of the serial port. It leaves all signals blocked.
    pub fn start(
        parts: &Parts,
        size: &Size,
        (listener, connection): (UnixListener, UnixStream),
    ) -> io::Result<(Self, UnixStream)> {
        let (console, writer) = io::pipe()?;
        let (port, guests_port) = UnixStream::pair()?;
        // They would inherit a mask. Nobody has a reason to signal us until the command is ready.
        SigSet::empty().thread_set_mask()?;
        let virtiofsd = Program::start(&parts.virtiofsd, &writer, virtiofsd_flags(&listener)?)?;
        drop(listener);
        let flags = qemu_flags(parts, size, &connection, &guests_port)?;
        let qemu = Program::start(&parts.qemu, &writer, flags)?;
        SigSet::all().thread_block()?;
        let machine = Self {
            qemu,
            virtiofsd,
            console: std::thread::Builder::new().spawn(move || last_bytes(console))?,
        };
        Ok((machine, port))
    }

    /// Waits until QEMU or virtiofsd has exited, or `other` is readable.
    pub fn await_trouble(&self, other: impl AsFd) -> io::Result<()> {
        let sources = [
            self.qemu.pidfd.as_fd(),
            self.virtiofsd.pidfd.as_fd(),
            other.as_fd(),
        ];
        fd::wait(&mut sources.map(readable), None).map(drop)
    }

    /// Kills what is left of it, and says in words what has happened. `cause` is known if it was not that a program
    /// has exited.
    pub fn stop(mut self, cause: Option<String>) -> String {
        let cause = cause.unwrap_or_else(|| {
            // Each of the two exits with 0 when it loses the other.
            fd::wait_readable(&self.qemu.pidfd, Some(Instant::now() + GRACE));
            match (self.qemu.status(), self.virtiofsd.status()) {
                (Some(qemus @ 1..), Some(other)) => {
                    format!("QEMU has ended with status {qemus}, and virtiofsd with {other}")
                }
                (Some(status @ 1..), None) => format!("QEMU has ended with status {status}"),
                (_, Some(status @ 1..)) => format!("virtiofsd has ended with status {status}"),
                (None, Some(0)) => "virtiofsd has ended".into(),
                _ => "the guest has stopped".into(),
            }
        });
        self.qemu.kill();
        self.virtiofsd.kill();
        let mut bytes = self.console.join().unwrap_or_default();
        let text = String::from_utf8_lossy(bytes.make_contiguous());
        let lines = Vec::from_iter(text.lines().map(str::trim).filter(|it| !it.is_empty()));
        match lines[lines.len().saturating_sub(CONSOLE_LINES)..].join(" | ") {
            last if last.is_empty() => format!("{cause}, and its console is empty"),
            // Engines would take these words for a fault of the command's, and give the status 126 or 127.
            last => format!("{cause}; its console ends with: {}", harmless(&last))
                .replace("o such file or directory", "othing is there")
                .replace("ermission denied", "ermission refused"),
        }
    }
}

/// For words of the guest's, which go to a terminal and into the log.
pub(super) fn harmless(words: &str) -> String {
    let printable = words.chars().filter(|it| !it.is_control());
    printable.take(CONSOLE_BYTES).collect()
}

impl Program {
    fn start(path: &Path, console: &PipeWriter, flags: Vec<String>) -> io::Result<Self> {
        let child = Command::new(path)
            .args(flags)
            .env_clear()
            // A terminal's signals are for the attendant.
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(console.try_clone()?)
            .stderr(console.try_clone()?)
            .spawn();
        let child = child.map_err(|error| {
            io::Error::other(format!(
                "{}: {}",
                path.display(),
                agentrt_linux::neutral(&error)
            ))
        })?;
        let pidfd = open_pidfd(child.id() as i32)?;
        Ok(Self { child, pidfd })
    }

    /// `None` while it runs.
    fn status(&mut self) -> Option<u8> {
        Some(shell_status(self.child.try_wait().ok()??.into_raw()))
    }

    /// With its process group, as it may be a script, whose children would keep the console open.
    fn kill(&self) {
        let group = rustix::process::Pid::from_child(&self.child);
        // This fails only if all of them have exited.
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
    }
}

fn last_bytes(mut console: PipeReader) -> VecDeque<u8> {
    let mut last = VecDeque::new();
    let mut buffer = [0; CONSOLE_BYTES];
    while let Ok(count @ 1..) = console.read(&mut buffer) {
        last.extend(&buffer[..count]);
        last.drain(..last.len().saturating_sub(CONSOLE_BYTES));
    }
    last
}

fn virtiofsd_flags(listener: &UnixListener) -> io::Result<Vec<String>> {
    Ok(vec![
        format!("--fd={}", inherited(listener)?),
        format!("--shared-dir={ROOTFS}"),
        // Its own sandbox and file handles both take capabilities. The jail does the job of the first.
        "--sandbox=none".into(),
        "--inode-file-handles=never".into(),
        // Otherwise two files of different mounts could have the same device and inode.
        "--announce-submounts".into(),
        // Each write goes to the host at once, so that the end of the machine loses none.
        "--cache=auto".into(),
        // Listing a directory would look up each entry, which takes a right that listing does not, and a descriptor.
        "--no-readdirplus".into(),
        "--xattr".into(),
        // Otherwise the guest would ask for a file's capabilities before each write.
        "--killpriv-v2".into(),
        "--rlimit-nofile=0".into(),
        "--log-level=error".into(),
    ])
}

fn qemu_flags(
    parts: &Parts,
    size: &Size,
    virtiofsd: &UnixStream,
    port: &UnixStream,
) -> io::Result<Vec<String>> {
    let (accelerator, processor) = match parts.is_emulated {
        // An emulator copies byte by byte where the processor says that this is fast, and walks each level of page tables.
        true => (
            format!("tcg,tb-size={}", size.translations_mib),
            "max,erms=off,fsrm=off,la57=off",
        ),
        false => ("kvm".into(), "host"),
    };
    let memory = format!(
        "memory-backend-memfd,id=memory,size={}M,share=on",
        size.memory_mib
    );
    let files = format!("vhost-user-fs-device,chardev=files,tag={}", guest::SHARE);
    let pairs = [
        ("-machine", "microvm,memory-backend=memory"),
        ("-accel", &accelerator),
        ("-cpu", processor),
        ("-smp", &size.processors.to_string()),
        // virtiofsd maps the guest's memory too.
        ("-object", &memory),
        (
            "-sandbox",
            "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
        ),
        ("-display", "none"),
        ("-serial", "stdio"),
        ("-kernel", KERNEL),
        ("-initrd", INITRAMFS),
        ("-append", &kernel_flags(parts.is_emulated)),
        (
            "-chardev",
            &format!("socket,id=files,fd={}", inherited(virtiofsd)?),
        ),
        ("-device", &files),
        (
            "-chardev",
            &format!("socket,id=link,fd={}", inherited(port)?),
        ),
        ("-device", "virtio-serial-device,max_ports=2"),
        ("-device", "virtserialport,chardev=link"),
        // QEMU makes the guest's connections anew, in the inner namespace, where the gate takes them.
        (
            "-netdev",
            &format!("user,id=network,{}", network::slirp_options()),
        ),
        ("-device", "virtio-net-device,netdev=network"),
    ];
    let switches = ["-nodefaults", "-no-user-config", "-no-reboot"];
    let words = pairs.into_iter().flat_map(|(flag, value)| [flag, value]);
    Ok(switches
        .into_iter()
        .chain(words)
        .map(String::from)
        .collect())
}

fn kernel_flags(is_emulated: bool) -> String {
    // A panic resets the machine at once, which ends QEMU. Of the security modules, the seal needs only Landlock. And
    // no workload can reach the kernel's ciphers, whose tests take a sixth of the boot.
    let mut flags =
        "console=ttyS0 quiet panic=-1 reboot=t lsm=landlock,yama audit=0 cryptomgr.notests"
            .to_owned();
    // The kernel would refuse to reserve more than the machine has, which a container on the host may. So it is the use
    // that meets the limit, and is recorded.
    flags += " sysctl.vm.overcommit_memory=1";
    // An emulator on a busy host fails the kernel's own measurement, and the boot then hangs.
    if is_emulated && let Some(rate) = time_stamp_khz() {
        flags += &format!(" tsc_early_khz={rate} tsc=reliable no_timer_check");
    }
    format!("{flags} rdinit={} -- {}", guest::INIT, guest::ROLE)
}

fn time_stamp_khz() -> Option<u64> {
    // Of several readings, that which took the shortest was not interrupted.
    let read = || {
        let reading = |_| {
            let before = Instant::now();
            let count = agentrt_sys::machine::time_stamp_counter()?;
            Some((before.elapsed(), before, count))
        };
        (0..5).filter_map(reading).min()
    };
    let (_, start, first) = read()?;
    std::thread::sleep(Duration::from_millis(5));
    let (_, end, last) = read()?;
    let cycles = u128::from(last.checked_sub(first)?);
    (cycles * 1_000_000 / (end - start).as_nanos())
        .try_into()
        .ok()
}
