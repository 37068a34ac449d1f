//! What a workspace's start costs as it grows. Run as root: `cargo bench -p agentrt-stage`.
//!
//! The files are made under `$TMPDIR`, a hundred to a directory, so its file system is what is
//! measured, with warm caches. Times are the processor's, user and system, which other load and a
//! slow disk change little. Fails if a start on 100,000 files takes 0.4 s or more.

use std::error::Error;
use std::fs;
use std::os::unix::fs::chown;
use std::path::PathBuf;
use std::time::Duration;

use agentrt_policy::Profile;
use agentrt_policy::credential::Detector;
use agentrt_stage::host::{Staged, copy_on_write, read_only};
use agentrt_sys::namespace::{UnshareFlags, unshare};
use agentrt_workspace::lower::Staging;
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount,
};
use rustix::time::{ClockId, clock_gettime};
use tempfile::TempDir;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TARGET: Duration = Duration::from_millis(400);

struct Site {
    top: TempDir,
    files: Vec<PathBuf>,
    hide: Vec<String>,
}

impl Site {
    fn new(files: usize) -> Result<Self> {
        let name = |n| format!("pkg{}/module{}/file{n}.js", n / 2000, n / 100).into();
        let site = Self {
            top: TempDir::new()?,
            files: (0..files).map(name).collect(),
            hide: Profile::builtin("default")?.filesystem.hide,
        };
        fs::create_dir(site.path("scratch"))?;
        for file in site.files.iter().chain([&".env".into()]) {
            let file = site.path("host").join(file);
            fs::create_dir_all(file.parent().ok_or("no parent")?)?;
            fs::write(file, "export const answer = compute(42);\n".repeat(25))?;
        }
        Ok(site)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.top.path().join(name)
    }

    fn stage(&self, writable: bool) -> Result<(Staged, Duration)> {
        let (host, scratch) = (self.path("host"), self.path("scratch"));
        mount("tmpfs", &scratch, "tmpfs", MountFlags::empty(), None)?;
        let staging = Staging {
            appearance: Default::default(),
            scratch: &scratch,
            rootless: false,
            owner: (65532, 65532),
            user: (65532, 65532),
            hide: &self.hide,
            detector: Some(&Detector::default()),
            contents: agentrt_workspace::lower::Contents::Anything,
            mount_points: &[],
        };
        let staged = timed(|| match writable {
            true => copy_on_write(&host, "/work".as_ref(), &self.path("store"), &staging),
            false => read_only(&host, &staging),
        });
        unmount(&scratch, UnmountFlags::DETACH)?;
        staged
    }

    fn median_start(&self, writable: bool) -> Result<Duration> {
        // Writing the new files back would share the cores, and their locks.
        rustix::fs::sync();
        let times = (0..7).map(|_| Ok(self.stage(writable)?.1));
        let mut times = times.collect::<Result<Vec<_>>>()?;
        times.sort();
        Ok(times[times.len() / 2])
    }
}

fn timed<T, E: Error + 'static>(
    act: impl FnOnce() -> std::result::Result<T, E>,
) -> Result<(T, Duration)> {
    let now = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    let started = now()?;
    Ok((act()?, now()? - started))
}

/// Prints a row, and gives the time of a start.
fn measure(files: usize) -> Result<Duration> {
    let site = Site::new(files)?;
    let (search, start) = (site.median_start(false)?, site.median_start(true)?);
    let track =
        "git init -q; git add -A; git -c user.name=a -c user.email=a commit -qm a; git gc -q";
    let mut git = std::process::Command::new("sh");
    if !git
        .args(["-ec", track])
        .current_dir(site.path("host"))
        .status()?
        .success()
    {
        return Err("git failed".into());
    }
    let tracked = site.median_start(true)?;
    for file in site.files.iter().step_by(10) {
        chown(site.path("host").join(file), Some(1000), None)?;
    }
    let mixed = site.median_start(true)?;

    let row = [search, start, tracked, mixed].map(|time| format!("{:.3} s", time.as_secs_f64()));
    println!("| {files} | {} |", row.join(" | "));
    Ok(start.max(tracked))
}

fn main() -> Result<()> {
    unshare(UnshareFlags::NEWNS).map_err(|cause| format!("this needs root: {cause}"))?;
    mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )?;
    println!(
        "| Files | Read-only start | Workspace start | Of a repository | With a tenth of another owner's |"
    );
    println!("|---|---|---|---|---|");
    measure(1000)?;
    measure(10_000)?;
    match measure(100_000)? {
        start if start < TARGET => Ok(()),
        start => Err(format!("a start took {start:?}, and the target is {TARGET:?}").into()),
    }
}
