//! Commands on the machine, each with a time limit.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::Output;
use crate::machine::{self, USER, patience};

#[derive(Clone, Debug)]
#[must_use = "a command does nothing until it is run"]
pub struct Cmd {
    argv: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    directory: Option<PathBuf>,
    input: Vec<u8>,
    ordinary_user: bool,
    terminal: bool,
    limit: Duration,
}

impl Cmd {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        machine::engine_name();
        Self {
            argv: vec![program.as_ref().into()],
            env: Vec::new(),
            directory: None,
            input: Vec::new(),
            ordinary_user: false,
            terminal: false,
            limit: patience(120),
        }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.argv
            .extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn dir(mut self, directory: impl AsRef<Path>) -> Self {
        self.directory = Some(directory.as_ref().into());
        self
    }

    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    /// As the machine's ordinary user, with that user's home and runtime directory.
    pub fn as_user(mut self) -> Self {
        self.ordinary_user = true;
        self.env("HOME", "/home/lab")
            .env("USER", "lab")
            .env("XDG_RUNTIME_DIR", format!("/run/user/{USER}"))
            .env(
                "DOCKER_HOST",
                format!("unix:///run/user/{USER}/docker.sock"),
            )
    }

    /// On a controlling terminal of 24 rows and 80 columns. All output arrives as `stdout`.
    pub fn tty(mut self) -> Self {
        self.terminal = true;
        // Otherwise colour would depend on the terminal of whoever runs the tests.
        self.env.insert(0, ("TERM".into(), "xterm".into()));
        self
    }

    /// In place of the usual two minutes.
    pub fn limit(mut self, seconds: u64) -> Self {
        self.limit = patience(seconds);
        self
    }

    #[track_caller]
    pub fn run(self) -> Output {
        let is_an_exec = self.argv.starts_with(&["docker".into(), "exec".into()]);
        let again = is_an_exec.then(|| self.clone());
        let output = self.spawn().finish();
        // Now and then the shim waits in vain for dockerd to open an exec's output, under runc too
        // (containerd's issues 4068 and 11033). No runtime has a part in those FIFOs.
        match again.filter(|_| output.stdout.contains("containerd-shim: opening w/o fifo")) {
            Some(again) => {
                eprintln!(
                    "containerd lost the output of {}; trying once more",
                    output.command
                );
                again.spawn().finish()
            }
            None => output,
        }
    }

    /// Runs, asserts success, and gives the trimmed standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        self.run().ok()
    }

    /// Runs for the effect alone. For clean-up, so it does not panic over the outcome.
    pub fn attempt(self) {
        self.spawn().settle();
    }

    #[track_caller]
    pub fn spawn(self) -> Child {
        let line = self
            .argv
            .join(OsStr::new(" "))
            .to_string_lossy()
            .into_owned();
        let mut command = self.command();
        let master = self.terminal.then(|| attach_terminal(&mut command));
        let mut process = match command.spawn() {
            Ok(process) => process,
            Err(error) => panic!("cannot run {line}: {error}"),
        };
        // It holds the terminal's other end, which would keep ours from ever ending.
        drop(command);
        let (stdin, stdout): (OwnedFd, OwnedFd) = match master {
            Some(master) => (master.try_clone().unwrap(), master),
            None => (
                process.stdin.take().unwrap().into(),
                process.stdout.take().unwrap().into(),
            ),
        };
        let mut feed = File::from(stdin.try_clone().unwrap());
        thread::spawn(move || feed.write_all(&self.input));
        Child {
            line,
            stdin: Some(stdin.into()),
            stdout: Capture::start(Some(stdout)),
            stderr: Capture::start(process.stderr.take().map(Into::into)),
            process,
            began: Instant::now(),
            limit: self.limit,
        }
    }

    /// Runs with no streams and no limit, and asserts success. It does not poll, so the benchmark can time it.
    #[track_caller]
    pub fn ok_promptly(self) {
        let mut command = self.command();
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let status = command.status().unwrap();
        assert!(status.success(), "{:?} failed: {status}", self.argv);
    }

    fn command(&self) -> Command {
        let mut command;
        if self.terminal {
            command = Command::new("setsid");
            command.arg("--ctty").args(&self.argv);
        } else {
            command = Command::new(&self.argv[0]);
            command.args(&self.argv[1..]).process_group(0);
        }
        command.envs(self.env.iter().cloned());
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        if let Some(directory) = &self.directory {
            command.current_dir(directory);
        }
        if self.ordinary_user {
            command.uid(USER).gid(USER);
        }
        command
    }
}

fn attach_terminal(command: &mut Command) -> OwnedFd {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags).unwrap();
    unlockpt(&master).unwrap();
    let size = Winsize {
        ws_row: 24,
        ws_col: 80,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(&master, size).unwrap();
    let end = || ioctl_tiocgptpeer(&master, flags).unwrap();
    command.stdin(end()).stdout(end()).stderr(end());
    master
}

/// One stream, read as it comes.
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn start(stream: Option<OwnedFd>) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let Some(mut stream) = stream.map(File::from) else {
                return;
            };
            let mut buffer = [0; 16384];
            while let Ok(length @ 1..) = stream.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}

/// A running command. Dropping it kills its process group.
pub struct Child {
    line: String,
    process: process::Child,
    stdin: Option<File>,
    stdout: Capture,
    stderr: Capture,
    began: Instant,
    limit: Duration,
}

impl Child {
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub fn send(&mut self, input: impl AsRef<[u8]>) {
        self.stdin
            .as_ref()
            .unwrap()
            .write_all(input.as_ref())
            .unwrap();
    }

    /// What it has written to both streams so far.
    pub fn text(&self) -> String {
        self.stdout.text() + &self.stderr.text()
    }

    /// Waits until it has written `text`.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        self.poll(|child| child.streams_ended() || child.text().contains(text));
        assert!(
            self.text().contains(text),
            "expected to read {text:?}\n{}",
            self.output()
        );
    }

    /// Closes its input, and waits for it and for both streams to end.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        let in_time = self.settle();
        let output = self.output();
        assert!(
            in_time,
            "still running, or its output still open, at the limit\n{output}"
        );
        output
    }

    fn settle(&mut self) -> bool {
        self.stdin = None;
        self.poll(|child| child.streams_ended() && child.status().is_some())
    }

    fn poll(&mut self, mut condition: impl FnMut(&mut Self) -> bool) -> bool {
        while !condition(self) {
            let elapsed = self.began.elapsed();
            if elapsed > self.limit {
                return false;
            }
            thread::sleep(
                (elapsed / 20).clamp(Duration::from_millis(1), Duration::from_millis(50)),
            );
        }
        true
    }

    fn streams_ended(&self) -> bool {
        self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
    }

    fn status(&mut self) -> Option<i32> {
        let status = self.process.try_wait().unwrap()?;
        status.code().or(status.signal().map(|signal| 128 + signal))
    }

    fn output(&mut self) -> Output {
        let bytes = self.stdout.bytes.lock().unwrap().clone();
        Output {
            command: self.line.clone(),
            status: self.status().unwrap_or(-1),
            stdout: self.stdout.text(),
            stderr: self.stderr.text(),
            bytes,
            elapsed: self.began.elapsed(),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.status().is_none() {
            let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}
