//! The profile's `on_deny` and `on_exit` commands. They run one at a time on a thread of their
//! own, so the workload never waits for one.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Instant;

use agentrt_linux::child::{exits_within, spawn_with_input};
use agentrt_protocol::Event;
use rustix::process::{Pid, Signal, kill_process_group};
use tracing::debug;

use crate::lock;

/// Denials that may wait for the hook. Further ones are in the log alone.
const QUEUE: usize = 64;
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub(crate) struct Hooks {
    runner: Arc<Runner>,
    /// Started by the first denial.
    queue: Mutex<Option<(SyncSender<String>, JoinHandle<()>)>>,
}

struct Runner {
    commands: agentrt_policy::Hooks,
    session: String,
    data_dir: PathBuf,
    /// When the denials that still wait are given up, once the container has ended.
    closing: std::sync::OnceLock<Instant>,
}

impl Hooks {
    pub fn new(commands: agentrt_policy::Hooks, session: &str, data_dir: &Path) -> Self {
        let runner = Runner {
            commands,
            session: session.into(),
            data_dir: data_dir.into(),
            closing: Default::default(),
        };
        Self {
            runner: Arc::new(runner),
            queue: Mutex::new(None),
        }
    }

    pub fn denied(&self, event: &Event) {
        if self.runner.commands.on_deny.is_empty() {
            return;
        }
        let mut queue = lock(&self.queue);
        if queue.is_none() {
            let (sender, records) = sync_channel::<String>(QUEUE);
            let runner = Arc::clone(&self.runner);
            let thread = std::thread::Builder::new().spawn(move || {
                let in_time =
                    |_: &String| runner.closing.get().is_none_or(|end| Instant::now() < *end);
                for record in records.iter().take_while(in_time) {
                    runner.run(&runner.commands.on_deny, &record);
                }
            });
            *queue = thread.ok().map(|thread| (sender, thread));
        }
        if let Some((sender, _)) = &*queue {
            // If the queue is full, this denial is in the log alone.
            let _ = sender.try_send(agentrt_session::json_line(event, &self.runner.session));
        }
    }

    /// Whether [`Self::exited`] has anything to do.
    pub fn has_work(&self) -> bool {
        !self.runner.commands.on_exit.is_empty() || lock(&self.queue).is_some()
    }

    /// Gives the waiting denials one time limit between them, then runs `on_exit`.
    pub fn exited(&self, exit: &Event) {
        let runner = &self.runner;
        runner
            .closing
            .get_or_init(|| Instant::now() + runner.commands.timeout);
        let queue = lock(&self.queue).take();
        if let Some((sender, thread)) = queue {
            drop(sender);
            // It returns nothing, and a panic ends the whole process.
            let _ = thread.join();
        }
        runner.run(
            &runner.commands.on_exit,
            &agentrt_session::json_line(exit, &runner.session),
        );
    }
}

impl Runner {
    /// A hook is the operator's to look after, so its failure changes nothing for the container.
    fn run(&self, argv: &[String], record: &str) {
        if let Some((program, arguments)) = argv.split_first() {
            let outcome = self.run_program(program, arguments, record);
            debug!(program, ?outcome, "ran a hook of the profile");
        }
    }

    fn run_program(
        &self,
        program: &str,
        arguments: &[String],
        record: &str,
    ) -> io::Result<ExitStatus> {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .env("PATH", PATH)
            .env("AGENTRT_SESSION", &self.session)
            .env("AGENTRT_DATA_DIR", &self.data_dir)
            .env("AGENTRT_BIN", own_program())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0);
        let mut child =
            spawn_with_input(&mut command, format!("{}\n", record.trim_end()).as_bytes())?;
        let waited = exits_within(&child, self.commands.timeout);
        // What it left running goes too. Until it is reaped, its pid can name no other group.
        let killed = kill_process_group(Pid::from_child(&child), Signal::KILL);
        let status = child.wait()?;
        waited.and(killed.map_err(Into::into)).map(|()| status)
    }
}

/// After an upgrade our path names a deleted file, which /proc still leads to.
fn own_program() -> PathBuf {
    let named = std::env::current_exe().ok().filter(|path| path.exists());
    named.unwrap_or_else(|| format!("/proc/{}/exe", std::process::id()).into())
}
