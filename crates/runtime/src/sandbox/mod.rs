//! `agentrt sandbox`: a container with no engine and no image. Its root holds the host's system
//! directories, and whatever its [`Layout`] adds.

mod file_copy;
mod furnishing;
pub mod init;
mod input;
mod job;
mod messages;

use std::env;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use agentrt_backend::Streams;
use agentrt_harden::{Engine, SYSTEM_DIRECTORIES};
use agentrt_linux::{Context, idmap};
use agentrt_protocol::gate::Loan;
use agentrt_sys::namespace::{UnshareFlags, unshare};
use rustix::process::{getegid, geteuid};
use serde_json::{Value, json};

pub use crate::layout::{KeptHome, Layout, Workspace};
pub use furnishing::{Furnishing, OWN_DIRECTORY};
pub use job::{Companion, Ended, Job};

use crate::bundle::Bundle;
use crate::container::{Container, Status};
use crate::create::create_for;
use crate::error::{Error, Result};
use crate::host::caller::Caller;
use crate::options::Options;
use crate::prepare::Settings;

/// This program again, as pid 1. The command there would ignore Ctrl-C, and leave zombies.
const INIT: [&str; 3] = ["/dev/init", "init", "--"];
/// The directory that stands in for an image, in the data directory.
const ROOTFS: &str = "sandbox-root";

/// Makes an ordinary user uid 0 of a new user namespace, and runs this program again in it: until
/// an `execve`, the kernel would not let the warden look into our children.
pub fn become_root() -> Result<()> {
    if geteuid().is_root() {
        return Ok(());
    }
    enter_user_namespace().map_err(|error| Error::cannot(
        "make a user namespace",
        format!(
            "{error}; on Ubuntu install agentrt's AppArmor profile, which its package ships; elsewhere see that the sysctls \
             user.max_user_namespaces and kernel.unprivileged_userns_clone are not 0; `agentrt doctor` says which"
        ),
    ))?;
    let mut arguments = env::args_os();
    let failed = std::process::Command::new("/proc/self/exe")
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments)
        .exec();
    Err(Error::cannot("run agentrt in its user namespace", failed))
}

/// Makes the caller uid 0 of a new user namespace, unless it is root. Also tries a capability, as
/// AppArmor can allow the namespace and refuse those.
pub fn enter_user_namespace() -> io::Result<()> {
    let outside = (geteuid().as_raw(), getegid().as_raw());
    if geteuid().is_root() {
        return Ok(());
    }
    unshare(UnshareFlags::NEWUSER)?;
    idmap::map_self((0, 0), outside)?;
    unshare(UnshareFlags::NEWUTS)
}

pub struct Sandbox {
    pub container: Container,
}

impl Sandbox {
    /// A variable as the workload has it, which for a secret is the placeholder.
    pub fn variable(&self, name: &str) -> Option<&str> {
        let mut variables = self.container.state.process.env().iter().flatten();
        variables.find_map(|it| it.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn lender(&self) -> Lender {
        Lender(self.container.state.gate.clone())
    }
}

/// The way to give a sandbox's gate the value of a secret, at any time.
pub struct Lender(PathBuf);

impl Lender {
    pub fn lend(&self, loan: Loan) -> Result<()> {
        crate::gate::lend(&self.0, &[loan])
    }
}

pub fn create(layout: Layout, streams: Streams, settings: &Settings) -> Result<Sandbox> {
    remove_abandoned(&settings.root);
    let rootfs = settings.data_dir.join(ROOTFS);
    let mut mounts = lay_out(&rootfs).at("create", &rootfs)?;
    mounts.extend(mounts_of(&layout)?);

    let mut env = Vec::new();
    let mut unspelt_variables = Vec::new();
    for (name, value) in &layout.variables {
        match name.to_str().zip(value.to_str()) {
            Some((name, value)) => env.push(format!("{name}={value}")),
            None => unspelt_variables.push(name.to_string_lossy().into()),
        }
    }
    let cwd = text(&layout.cwd)?;
    // Of two entries with one name, the later counts.
    env.extend([
        format!("HOME={}", text(&layout.home)?),
        format!("PWD={cwd}"),
        "USER=sandbox".into(),
        "LOGNAME=sandbox".into(),
    ]);
    let command = layout.command.iter().map(String::as_str);
    let args: Vec<_> = INIT.into_iter().chain(command).collect();
    // The mask can be read only by setting it.
    let umask = rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022)).bits();
    let spec = json!({
        "ociVersion": oci_spec::runtime::VERSION,
        "root": {"path": "."},
        "hostname": "sandbox",
        "process": {"user": {"uid": 0, "gid": 0, "umask": umask}, "args": args, "env": env, "cwd": cwd},
        "mounts": mounts,
        "linux": {"namespaces": (["mount", "pid", "ipc", "uts", "cgroup"].map(|kind| json!({"type": kind})))},
    });
    let bundle = Bundle {
        dir: rootfs,
        spec: serde_json::from_value(spec).or_cannot("write the sandbox's spec")?,
    };
    let id = layout.id.clone();
    let caller = Caller {
        wrapper: &INIT,
        name: layout.name.clone(),
        unspelt_variables,
        layout: Some(Rc::new(layout)),
        ..Caller::plain(Engine::Sandbox)
    };
    let options = Options {
        streams,
        ..Options::default()
    };
    let container = create_for(caller, &id, &bundle, options, settings)?;
    Ok(Sandbox { container })
}

/// Of two mounts at one place, the later counts.
fn mounts_of(layout: &Layout) -> Result<Vec<Value>> {
    let mut binds = Vec::new();
    binds.extend(
        layout
            .kept_home
            .iter()
            .map(|it| (&it.files, &layout.home, "rw")),
    );
    binds.extend(layout.toolchains.iter().map(|it| (it, it, "ro")));
    binds.extend(layout.written_through.iter().map(|it| (it, it, "rw")));
    binds.extend(
        layout
            .workspace
            .iter()
            .map(|it| (&it.source, &it.destination, "rw")),
    );
    binds.extend(layout.read_only.iter().map(|it| (it, it, "ro")));
    let mut mounts = Vec::new();
    for (source, destination, access) in binds {
        mounts.push(bind(text(source)?, text(destination)?, access));
    }
    for directory in &layout.copied {
        let options = ["tmpcopyup", "size=64m", "mode=755"];
        mounts.push(json!({"type": "tmpfs", "destination": text(directory)?, "options": options}));
    }
    let own_program = env::current_exe().or_cannot("find this program")?;
    mounts.push(bind(text(&own_program)?, INIT[0], "ro"));
    for (destination, kind) in [("/sys/fs/cgroup", "cgroup"), ("/dev/mqueue", "mqueue")] {
        mounts.push(json!({"destination": destination, "type": kind}));
    }
    Ok(mounts)
}

fn text(path: &Path) -> Result<&str> {
    path.to_str()
        .ok_or_else(|| Error::Usage(format!("{} is not UTF-8; rename it", path.display())))
}

/// Removes the containers whose `sandbox` was killed.
fn remove_abandoned(root: &Path) {
    for old in Container::all(root) {
        if old.state.bundle.ends_with(ROOTFS) && old.status() == Status::Stopped {
            // Another `sandbox` may be doing the same, and the next one will try again.
            let _ = crate::delete(root, &old.dir.id, false);
        }
    }
}

/// Mirrors the host's symlinks, such as `/bin`, in `rootfs`. Returns the mounts of its directories.
fn lay_out(rootfs: &Path) -> io::Result<Vec<Value>> {
    let mut builder = fs::DirBuilder::new();
    builder
        .recursive(true)
        .mode(0o700)
        .create(rootfs.parent().unwrap_or(rootfs))?;
    builder.create(rootfs)?;
    fs::set_permissions(rootfs, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    let mut mounts = Vec::new();
    for directory in SYSTEM_DIRECTORIES
        .iter()
        .filter(|it| Path::new(it).is_dir())
    {
        let Some(target) = fs::canonicalize(directory)
            .ok()
            .filter(|it| it.starts_with("/usr") && *directory != "/usr")
        else {
            mounts.push(bind(directory, directory, "ro"));
            continue;
        };
        match symlink(target, rootfs.join(&directory[1..])) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(mounts)
}

fn bind(source: &str, destination: &str, access: &str) -> Value {
    json!({"type": "bind", "source": source, "destination": destination, "options": ["rbind", access]})
}
