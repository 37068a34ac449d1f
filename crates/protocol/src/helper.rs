//! Starting this program again, as one of its own helpers.
//!
//! A helper holds none of our streams, which an engine waits on, and none of our variables. Its standard
//! input is a channel. Its standard output takes its diagnostics, and its standard error a
//! [`Transcript`], where a crash leaves its reason.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use agentrt_linux::child::memory_file;

use crate::Channel;

/// Where `--debug` writes, and the name of its format. It is unset without that flag.
pub static DIAGNOSTICS: OnceLock<(File, &'static str)> = OnceLock::new();
/// The format of a helper whose diagnostics its parent passes on.
pub const BARE_FORMAT: &str = "bare";

/// The user and group of the helpers that read hostile bytes.
pub const NOBODY: (u32, u32) = (65534, 65534);

/// `agentrt ROLE -- ARGUMENT`, with no stream.
pub fn command(role: &str, argument: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("agentrt")
        .args([role, "--"])
        .arg(argument)
        .env_clear()
        .current_dir("/")
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command
}

pub struct Helper {
    pub process: Child,
    pub channel: Channel,
    pub transcript: Transcript,
}

impl Helper {
    pub fn warden(id: &str) -> io::Result<Self> {
        let mut command = command("warden", id);
        // glibc's cache of freed blocks would keep the pages of the set-up for as long as the container runs.
        command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
        if let Some((file, format)) = DIAGNOSTICS.get() {
            command.arg(format).stdout(file.try_clone()?);
        }
        Self::spawn(command, memory_file(b"")?)
    }

    /// The gate reads hostile bytes, so it gets no file of the host's. Its diagnostics are in its transcript.
    pub fn gate(id: &str) -> io::Result<Self> {
        let mut command = command("gate", id);
        let transcript = memory_file(b"")?;
        if DIAGNOSTICS.get().is_some() {
            command.arg(BARE_FORMAT).stdout(transcript.try_clone()?);
        }
        Self::spawn(command, transcript)
    }

    /// It reads hostile bytes too, and has no diagnostics.
    pub fn recorder(id: &str) -> io::Result<Self> {
        Self::spawn(command("recorder", id), memory_file(b"")?)
    }

    fn spawn(mut command: Command, transcript: File) -> io::Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        command
            .stdin(OwnedFd::from(theirs))
            .stderr(transcript.try_clone()?);
        Ok(Self {
            process: command.spawn()?,
            channel,
            transcript: transcript.into(),
        })
    }
}

/// What a helper has written to its standard error, which is a file in memory.
pub struct Transcript {
    file: File,
    read_up_to: AtomicU64,
}

impl From<File> for Transcript {
    fn from(file: File) -> Self {
        Self {
            file,
            read_up_to: 0.into(),
        }
    }
}

impl Transcript {
    /// Only so much is read at a time, and it is the end that says why a process died.
    const LONGEST: u64 = 2000;

    /// The calling helper's own.
    pub fn own() -> io::Result<Self> {
        Ok(File::from(io::stderr().as_fd().try_clone_to_owned()?).into())
    }

    /// To pass it on to another process.
    pub fn into_file(self) -> File {
        self.file
    }

    /// What has been added since the last call. It may quote the workload.
    pub fn news(&self) -> String {
        let end = self.file.metadata().map_or(0, |file| file.len());
        let start = self
            .read_up_to
            .swap(end, Ordering::Relaxed)
            .clamp(end.saturating_sub(Self::LONGEST), end);
        let mut bytes = vec![0; (end - start) as usize];
        let length = self.file.read_at(&mut bytes, start).unwrap_or(0);
        String::from_utf8_lossy(&bytes[..length]).trim().into()
    }

    /// `what` happened to the helper, followed by its last words, if it had any.
    pub fn explain(&self, what: &str) -> String {
        match self.news().replace('\n', " ") {
            words if words.is_empty() => what.into(),
            words => format!("{what}: {words}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_leaves_its_last_words_however_much_came_before() {
        let mut crashing = Command::new("sh");
        crashing.args(["-c", "seq 9999 >&2; echo out of luck >&2; kill -ABRT $$"]);
        let mut helper = Helper::spawn(crashing, memory_file(b"").unwrap()).unwrap();
        assert!(helper.channel.receive::<()>().unwrap().is_none());
        assert!(!helper.process.wait().unwrap().success());

        let reason = helper.transcript.explain("it died");
        assert!(
            reason.starts_with("it died: ") && reason.ends_with("9999 out of luck"),
            "{reason}"
        );
        assert!(reason.len() < 2100);
        assert_eq!(helper.transcript.explain("it died"), "it died");
    }
}
