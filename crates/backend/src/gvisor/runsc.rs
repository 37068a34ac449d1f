//! Finding runsc, and calling it in the jail.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use agentrt_policy::Gvisor;

use super::jail;
use crate::{Error, Result};

/// The caller's `PATH` is not asked, as no variable sets policy.
const DIRECTORIES: [&str; 6] = [
    "/usr/local/sbin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/bin",
    "/sbin",
    "/bin",
];
/// Each jail has one container, under this name.
pub(super) const CONTAINER: &str = "workload";
const CURE: &str =
    "install gVisor's runsc of July 2024 or later, or name it in the profile's `[gvisor] runsc`";

/// The canonical path of the program.
pub(super) fn find(settings: &Gvisor) -> Result<PathBuf> {
    let places = match &settings.runsc {
        Some(path) => vec![path.clone()],
        None => Vec::from_iter(DIRECTORIES.map(|it| Path::new(it).join("runsc"))),
    };
    let Some(path) = places.iter().find_map(|it| it.canonicalize().ok()) else {
        let place = match &settings.runsc {
            Some(path) => format!("at {}", path.display()),
            None => "in /usr/local/bin or /usr/bin".into(),
        };
        return Err(Error::NotInstalled(format!(
            "the isolation `gvisor` needs runsc, and there is none {place}; {CURE}"
        )));
    };
    match path.metadata() {
        Ok(file) if file.is_file() && file.permissions().mode() & 0o005 == 0o005 => Ok(path),
        _ => Err(Error::Reported(format!(
            "{} is not a program that every user may read and run, as the sandbox user must; `chmod 755` it, or {CURE}",
            path.display()
        ))),
    }
}

/// What runsc and its processes say of themselves. The workload's streams never get it.
pub(super) struct Messages(File);

impl Messages {
    pub fn new() -> io::Result<Self> {
        let file = agentrt_linux::child::memory_file(b"")?;
        rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND)?;
        Ok(Self(file))
    }

    /// `runsc VERB`, with its output in here.
    pub fn command(&self, verb: &str) -> io::Result<Command> {
        let mut command = Command::new(jail::RUNSC);
        command
            .arg(format!("--root={}", jail::STATE))
            .arg(format!("--pod-init-config={}", jail::TRACE_SETTINGS))
            .args([
                "--log=/proc/self/fd/2",
                "--log-format=json",
                "--panic-log=/proc/self/fd/2",
            ])
            // Its sockets are those of the inner namespace, where the gate listens.
            .arg("--network=host")
            // Writes must reach the host's layers, and what `docker cp` puts there must be seen.
            .args([
                "--overlay2=none",
                "--file-access=shared",
                "--file-access-mounts=shared",
            ])
            // No socket or FIFO beneath a mount leads to a process of the host.
            .args(["--host-uds=none", "--host-fifo=none"])
            // It is in the container's cgroup already.
            .arg("--ignore-cgroups")
            .arg(verb)
            .env_clear()
            // A terminal's signals are for the attendant.
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(self.0.try_clone()?)
            .stderr(self.0.try_clone()?);
        Ok(command)
    }

    /// The first of them, which is the cause of the others. gVisor may have been taken over, so it is made harmless.
    pub fn first(&self) -> Option<String> {
        let mut bytes = [0; 2048];
        let length = self.0.read_at(&mut bytes, 0).ok()?;
        let text = String::from_utf8_lossy(&bytes[..length]);
        let line = text.lines().find(|line| !line.trim().is_empty())?;
        let entry: serde_json::Value = serde_json::from_str(line).unwrap_or_default();
        let words = entry["msg"].as_str().unwrap_or(line).chars();
        Some(words.filter(|it| !it.is_control()).take(400).collect())
    }

    /// For a runsc that has exited with `status` before the command was sealed.
    pub fn failure(&self, status: u8) -> Error {
        let words = self.first().unwrap_or("it gave no reason".into());
        // Engines would take these words for a fault of the command's, and give the status 126 or 127.
        let words = words
            .replace("no such file or directory", "ENOENT")
            .replace("permission denied", "EACCES");
        Error::Reported(format!(
            "runsc failed with status {status}: {words}; `agentrt doctor` tries it, and gVisor needs some 64 MiB of memory"
        ))
    }
}
