//! Finding and running the container's command.

use std::ffi::CString;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::Error;

/// A command that was found, with all that `execve` needs already allocated.
#[derive(Debug)]
pub struct Command {
    path: CString,
    argv: Vec<CString>,
    env: Vec<CString>,
}

impl Command {
    /// Looks `argv[0]` up as a shell would, on the `PATH` of `env`. Call it as the container's
    /// user, inside its root.
    pub fn find(argv: &[String], env: &[String]) -> Result<Self, Error> {
        let name = argv.first().map_or("", String::as_str);
        let mut last_errno = Errno::NOENT;
        let is_runnable = |path: &PathBuf| runnable(path).map_err(|it| last_errno = it).is_ok();
        let Some(path) = candidates(name, env).into_iter().find(is_runnable) else {
            return Err(not_found(name, last_errno));
        };
        let failed = |problem| Error::Command {
            name: name.into(),
            problem,
        };
        let c_string = |bytes: &[u8]| CString::new(bytes).map_err(|_| failed("holds a NUL".into()));
        let c_strings = |texts: &[String]| -> Result<Vec<_>, Error> {
            texts.iter().map(|text| c_string(text.as_bytes())).collect()
        };
        Ok(Self {
            path: c_string(path.as_os_str().as_encoded_bytes())?,
            argv: c_strings(argv)?,
            env: c_strings(env)?,
        })
    }

    pub(crate) fn execute(&self) -> Error {
        let Err(errno) = nix::unistd::execve(&self.path, &self.argv, &self.env);
        Error::Command {
            name: self.path.to_string_lossy().into_owned(),
            problem: describe(Errno::from_raw_os_error(errno as i32)),
        }
    }
}

/// Where the command `name` may be, in the order in which a shell tries the `PATH` of `env`.
pub fn candidates(name: &str, env: &[String]) -> Vec<PathBuf> {
    if name.contains('/') {
        return vec![name.into()];
    }
    let search = env.iter().rev().find_map(|it| it.strip_prefix("PATH="));
    let directories = search.unwrap_or("").split(':').map(Path::new);
    directories
        .filter(|directory| directory.is_absolute())
        .map(|directory| directory.join(name))
        .collect()
}

/// The error for a command none of whose [`candidates`] can be run, the last because of `errno`.
pub fn not_found(name: &str, errno: Errno) -> Error {
    Error::Command {
        name: name.into(),
        problem: match name.contains('/') {
            true => describe(errno),
            false => "executable file not found in $PATH".into(),
        },
    }
}

fn runnable(path: &Path) -> Result<(), Errno> {
    // The host's descriptors are still open, and /proc/self/fd/N would lead through them.
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let file = rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS)?;
    if FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode) != FileType::RegularFile {
        return Err(Errno::ACCESS);
    }
    rustix::fs::accessat(CWD, path, Access::EXEC_OK, AtFlags::EACCESS)
}

/// Engines match these words, in lower case.
fn describe(errno: Errno) -> String {
    nix::errno::Errno::from_raw(errno.raw_os_error())
        .desc()
        .to_lowercase()
}
