//! A line on a terminal's standard error, once the work has taken long enough to wonder.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

const DELAY: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(250);

/// How much of the work is done. Until that is set, the line gives only the time.
#[derive(Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
}

impl Progress {
    pub fn set(&self, done: u64, total: u64) {
        self.done.store(done, Ordering::Relaxed);
        self.total.store(total, Ordering::Relaxed);
    }

    fn share(&self) -> String {
        let [done, total] = [&self.done, &self.total].map(|it| it.load(Ordering::Relaxed));
        match (done * 100).checked_div(total) {
            None => String::new(),
            // What follows the counted steps, such as a wait for the disk, can take the longest.
            Some(100..) => "finishing, ".into(),
            Some(percent) => format!("{percent}%, "),
        }
    }
}

/// Runs `work`, which writes nothing to the terminal. A thread draws the line, so it also moves
/// during one long call, such as a wait for the disk.
pub fn showing<T>(what: &str, work: impl FnOnce(&Progress) -> T) -> T {
    showing_if(true, what, work)
}

/// For `work` that writes to the standard output. On a terminal that is progress enough, and a pipe
/// may lead to a pager.
pub fn showing_beside_output<T>(what: &str, work: impl FnOnce(&Progress) -> T) -> T {
    use rustix::fs::FileType;
    let kind = rustix::fs::fstat(io::stdout()).map(|it| FileType::from_raw_mode(it.st_mode));
    let is_piped = matches!(kind, Ok(FileType::Fifo | FileType::Socket));
    showing_if(!is_piped && !io::stdout().is_terminal(), what, work)
}

fn showing_if<T>(wanted: bool, what: &str, work: impl FnOnce(&Progress) -> T) -> T {
    let (progress, began) = (&Progress::default(), Instant::now());
    if !wanted || !io::stderr().is_terminal() {
        return work(progress);
    }
    std::thread::scope(|scope| {
        let (_working, ended) = channel::<()>();
        let draw = move || {
            let mut pause = DELAY;
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let (share, seconds) = (progress.share(), began.elapsed().as_secs());
                // The cursor goes back, so that any other output overwrites this.
                let _ = write!(io::stderr(), "{what}: {share}{seconds} s\x1b[K\r");
                pause = PAUSE;
            }
            if pause == PAUSE {
                let _ = write!(io::stderr(), "\x1b[K");
            }
        };
        // The work can do without.
        let _ = std::thread::Builder::new().spawn_scoped(scope, draw);
        work(progress)
    })
}

#[test]
fn work_that_goes_on_never_reads_as_complete() {
    let progress = Progress::default();
    let shares = [(0, 0), (1, 4), (4, 4)].map(|(done, total)| {
        progress.set(done, total);
        progress.share()
    });
    assert_eq!(shares, ["", "25%, ", "finishing, "]);
}
