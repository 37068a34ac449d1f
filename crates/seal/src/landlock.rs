//! The Landlock ruleset. It is built once, before any workload runs, and every exec gets the same
//! one: a rule that was opened by path later could be led elsewhere by a rename and a symlink.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr,
};
use rustix::fs::{FileType, Mode, OFlags};

use crate::{Error, step};

/// ABI 1 forbids every rename across directories.
const FLOOR: u32 = 2;
/// The newest ABI whose rights have been thought through. It added `connect` to a socket by path.
const CEILING: u32 = 9;

/// The kernel's Landlock ABI, if it is enough.
pub fn require() -> Result<u32, Error> {
    match agentrt_sys::landlock::abi() {
        Ok(abi) if abi >= FLOOR => Ok(abi),
        Ok(abi) => Err(Error::NoLandlock(format!("Landlock ABI {abi}"))),
        Err(_) => Err(Error::NoLandlock("no Landlock".into())),
    }
}

/// Reading and running beneath `/`, writing beneath `writable`, and using the devices. Call it
/// inside the container's root. Debuggers write to `/proc/PID/mem`, hence `ptrace`.
///
/// Signals and abstract sockets are not scoped: the namespaces do that job, and one exec must be
/// able to stop a server that another started.
pub fn ruleset(writable: &[OwnedFd], ptrace: bool) -> Result<OwnedFd, Error> {
    let abi = ABI::from(require()?.min(CEILING) as i32);
    step("build the Landlock ruleset", build(abi, writable, ptrace))
}

fn build(abi: ABI, writable: &[OwnedFd], ptrace: bool) -> io::Result<OwnedFd> {
    let all = AccessFs::from_all(abi);
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(all)
        .and_then(Ruleset::create)
        .map_err(io::Error::other)?;
    let mut allow = |place: BorrowedFd<'_>, access: BitFlags<AccessFs>| {
        let rule = PathBeneath::new(place, access & all);
        (&mut ruleset)
            .add_rule(rule)
            .map(drop)
            .map_err(io::Error::other)
    };
    let open = |path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());

    let overwrite = AccessFs::WriteFile | AccessFs::Truncate;
    allow(open("/")?.as_fd(), AccessFs::from_read(abi))?;
    allow(open("/dev")?.as_fd(), overwrite | AccessFs::IoctlDev)?;
    if ptrace {
        allow(open("/proc")?.as_fd(), overwrite)?;
    }
    for place in writable {
        let access = match FileType::from_raw_mode(rustix::fs::fstat(place)?.st_mode) {
            FileType::Directory => {
                all & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev)
            }
            _ => overwrite,
        };
        allow(place.as_fd(), access)?;
    }
    Option::from(ruleset).ok_or_else(|| io::Error::other("the kernel made none"))
}
