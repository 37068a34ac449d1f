//! From a kernel that has just booted to one that can run a container.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use agentrt_linux::fd::open_path;
use agentrt_linux::mount::{self, Attributes, INERT};
use agentrt_linux::{Context, cgroup};
use rustix::process::{Resource, Rlimit, chroot, fchdir, setrlimit};

use super::MODULES;
use crate::Result;

/// For `finit_module`: the kernel is to unpack the file.
const MODULE_INIT_COMPRESSED_FILE: i32 = 4;
/// What Docker's daemon gives a container that asks for no limit on open files.
const OPEN_FILES: u64 = 1 << 20;
/// A serial port appears some time after its driver is loaded.
const PORTS_TIME: Duration = Duration::from_secs(60);

pub(super) fn prepare_the_kernel() -> Result<()> {
    leave_the_first_mount().or_cannot("make a root that can be changed")?;
    for (kind, place, attributes) in [
        ("proc", "/proc", INERT),
        ("sysfs", "/sys", INERT),
        ("devtmpfs", "/dev", Attributes::MOUNT_ATTR_NOSUID),
        ("cgroup2", cgroup::ROOT, INERT),
    ] {
        let mount = || {
            fs::create_dir_all(place)?;
            mount::attach(mount::create(kind, [], attributes)?, open_path(place)?)
        };
        mount().at("mount", place)?;
    }
    load_modules(MODULES)?;
    for (file, value) in [
        // The container's cgroup keeps the workload from exhausting the memory, but for the kernel's own use.
        ("/proc/self/oom_score_adj", "-1000"),
        // Engines ask for as many open files as their own host allows.
        ("/proc/sys/fs/nr_open", "2147483584"),
        ("/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids"),
    ] {
        fs::write(file, value).at("write", file)?;
    }
    let limit = Rlimit {
        current: Some(OPEN_FILES),
        maximum: Some(OPEN_FILES),
    };
    Ok(setrlimit(Resource::Nofile, limit).or_cannot("raise the limit on open files")?)
}

/// `pivot_root` refuses to move the mount that the initramfs was unpacked into, as that has no parent.
fn leave_the_first_mount() -> io::Result<()> {
    let root = open_path("/")?;
    let copy = mount::bind(&root, Attributes::empty())?;
    mount::attach(&copy, root)?;
    fchdir(copy)?;
    Ok(chroot(".")?)
}

pub(super) fn load_modules(directory: &str) -> Result<()> {
    let files = fs::read_dir(directory).at("list", directory)?;
    let mut modules: Vec<PathBuf> = files.flatten().map(|file| file.path()).collect();
    modules.sort();
    for module in modules {
        let flags = match module.extension() {
            Some(extension) if extension == "ko" => 0,
            _ => MODULE_INIT_COMPRESSED_FILE,
        };
        let file = File::open(&module).at("open", &module)?;
        rustix::system::finit_module(file, c"", flags).at("load", &module)?;
    }
    Ok(())
}

/// The machine has one.
pub(super) fn open_the_port() -> Result<File> {
    let open = || {
        let mut ports = fs::read_dir("/sys/class/virtio-ports")?;
        let name = ports.next().ok_or(io::ErrorKind::NotFound)??.file_name();
        let node = Path::new("/dev").join(name);
        File::options().read(true).write(true).open(node)
    };
    let deadline = Instant::now() + PORTS_TIME;
    loop {
        match open() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(1)),
            opened => return Ok(opened.or_cannot("open the serial port")?),
        }
    }
}
