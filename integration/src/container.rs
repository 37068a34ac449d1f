//! A container that a test made.

use std::ops::Deref;
use std::sync::OnceLock;
use std::{fmt, thread};

use crate::run::Runtime;
use crate::{Cmd, Log, Output, Run, agentrt, docker, driver, unique};

/// Removed when dropped. If the test is failing, the end of its log is printed first.
pub struct Container {
    /// What the engine calls it.
    pub name: String,
    pub(crate) run: Run,
    id: OnceLock<String>,
}

impl Container {
    pub(crate) fn new(run: &Run) -> Self {
        Self {
            name: unique("box"),
            run: run.clone(),
            id: OnceLock::new(),
        }
    }

    /// The runtime's id for it, which is also its session's.
    #[track_caller]
    pub fn id(&self) -> &str {
        self.id.get_or_init(|| driver::current().id(self).ok())
    }

    #[track_caller]
    pub fn log(&self) -> Log {
        Log::of(self.id())
    }

    /// Runs `script` with `sh`, through the engine's exec.
    #[track_caller]
    pub fn exec(&self, script: &str) -> Output {
        self.exec_with(&[], &["sh", "-c", script]).run()
    }

    /// The engine's exec, with more of its flags.
    pub fn exec_with(&self, flags: &[&str], argv: &[&str]) -> Cmd {
        driver::current().exec(self, flags, argv)
    }

    /// Waits for its end, and gives its status.
    #[track_caller]
    pub fn wait(&self) -> i32 {
        driver::current().wait(self)
    }

    /// `docker VERB... NAME`
    pub fn docker(&self, verb: &[&str]) -> Cmd {
        docker(verb).arg(&self.name)
    }

    /// One field of `docker inspect`, such as `.State.Pid`.
    #[track_caller]
    pub fn inspect(&self, field: &str) -> String {
        self.docker(&["inspect", "-f", &format!("{{{{{field}}}}}")])
            .ok()
    }

    fn print_log(&self) {
        let id = driver::current().id(self).run().stdout;
        let log = agentrt(["log", id.trim(), "--json"]).run().stdout;
        let lines: Vec<_> = log
            .lines()
            .filter(|line| !line.contains(r#""kind":"rewrite""#))
            .collect();
        let last = &lines[lines.len().saturating_sub(12)..];
        eprintln!("--- the log of {} ends\n{}", self.name, last.join("\n"));
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if thread::panicking() && !matches!(self.run.runtime, Runtime::Runc) {
            self.print_log();
        }
        driver::current().remove(self);
    }
}

/// A container that has ended. It stands for its [`Output`].
#[must_use = "check the outcome"]
pub struct Finished {
    pub container: Container,
    output: Output,
}

impl Finished {
    pub(crate) fn new(container: Container, output: Output) -> Self {
        Self { container, output }
    }

    #[track_caller]
    pub fn id(&self) -> &str {
        self.container.id()
    }

    #[track_caller]
    pub fn log(&self) -> Log {
        self.container.log()
    }
}

impl Deref for Finished {
    type Target = Output;

    fn deref(&self) -> &Output {
        &self.output
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.output.fmt(f)
    }
}
