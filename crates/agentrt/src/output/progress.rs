//! A line on a terminal's standard error, once the work has taken long enough to wonder.
//!
//! A process of its own draws it. A thread, such as indicatif ticks with, would keep the work from
//! forking, which it does to read a workspace without privileges.

use std::cell::Cell;
use std::io::{self, IsTerminal, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::fs::FileType;
use rustix::process::{WaitOptions, waitpid};

const DELAY: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(250);

/// How much of the work is done. Until that is set, the line gives only the time.
#[derive(Default)]
pub struct Progress {
    /// Each byte sent is a percentage.
    drawer: Option<UnixStream>,
    sent: Cell<Option<u8>>,
}

impl Progress {
    pub fn set(&self, done: u64, total: u64) {
        let percent = (done * 100).checked_div(total).map(|it| it.min(100) as u8);
        if let (Some(mut drawer), Some(byte)) = (self.drawer.as_ref(), percent)
            && self.sent.replace(percent) != percent
        {
            // The work can do without the line.
            let _ = drawer.write_all(&[byte]);
        }
    }

    /// Ends the line early, unless the standard output is a file.
    pub fn output_begins(&self) {
        if output_is_watched() {
            self.end();
        }
    }

    /// Returns once the line has been erased.
    fn end(&self) {
        if let Some(mut drawer) = self.drawer.as_ref() {
            // Either call fails only if the drawer has ended already.
            let _ = drawer.shutdown(Shutdown::Write);
            let _ = drawer.read(&mut [0]);
        }
    }
}

fn share(percent: Option<u8>) -> String {
    match percent {
        None => String::new(),
        // What follows the counted steps, such as a wait for the disk, can take the longest.
        Some(100..) => "finishing, ".into(),
        Some(percent) => format!("{percent}%, "),
    }
}

/// On a terminal the output is progress enough, and a pipe may lead to a pager.
fn output_is_watched() -> bool {
    let kind = rustix::fs::fstat(io::stdout()).map(|it| FileType::from_raw_mode(it.st_mode));
    matches!(kind, Ok(FileType::Fifo | FileType::Socket)) || io::stdout().is_terminal()
}

/// For `work` that writes to the standard output throughout.
pub fn showing_beside_output<T>(what: &str, work: impl FnOnce(&Progress) -> T) -> T {
    match output_is_watched() {
        true => work(&Progress::default()),
        false => showing(what, work),
    }
}

/// Runs `work`, which writes nothing to the terminal before it calls [`Progress::output_begins`].
pub fn showing<T>(what: &str, work: impl FnOnce(&Progress) -> T) -> T {
    let Some((ours, theirs)) = io::stderr()
        .is_terminal()
        .then(UnixStream::pair)
        .and_then(Result::ok)
    else {
        return work(&Progress::default());
    };
    let mut ours = Some(ours);
    let drawer = agentrt_sys::process::fork(|| {
        // With this end closed here, the drawer learns of the work's end even if that is killed.
        drop(ours.take());
        draw(what, theirs);
        0
    });
    let progress = Progress {
        drawer: ours,
        sent: Cell::new(None),
    };
    let result = work(&progress);
    progress.end();
    if let Ok(drawer) = drawer {
        // This only reaps it.
        let _ = waitpid(Some(drawer), WaitOptions::empty());
    }
    result
}

/// The work does not depend on the line, so a failure to write it is passed over.
fn draw(what: &str, mut work: UnixStream) {
    let began = Instant::now();
    let mut percent = None;
    let mut due = DELAY;
    while work.set_read_timeout(Some(PAUSE)).is_ok() {
        let mut sent = [0; 128];
        match work.read(&mut sent) {
            Ok(0) => break,
            Ok(length) => percent = Some(sent[length - 1]),
            Err(cause)
                if matches!(
                    cause.kind(),
                    io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                ) => {}
            Err(_) => break,
        }
        if began.elapsed() >= due {
            let share = share(percent);
            let seconds = began.elapsed().as_secs();
            // The cursor goes back, so that any other output overwrites this.
            let _ = write!(io::stderr(), "{what}: {share}{seconds} s\x1b[K\r");
            due = began.elapsed() + PAUSE / 2;
        }
    }
    if due != DELAY {
        let _ = write!(io::stderr(), "\x1b[K");
    }
}

#[test]
fn work_that_goes_on_never_reads_as_complete() {
    assert_eq!(
        [None, Some(25), Some(100)].map(share),
        ["", "25%, ", "finishing, "]
    );
}
