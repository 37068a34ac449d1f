//! SELinux's labels, on processes, files and mounts.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use rustix::fs::{PROC_SUPER_MAGIC, XattrFlags, fstatfs, lgetxattr, lsetxattr};

/// The extended attribute that holds a file's label.
pub const ATTRIBUTE: &str = "security.selinux";

/// Whether the host has it on, enforcing or not.
pub fn is_enabled() -> bool {
    Path::new("/sys/fs/selinux/enforce").exists()
}

/// The calling thread takes `label` at its next `execve`, which fails if the policy forbids that.
pub fn label_next_program(label: &str) -> io::Result<()> {
    let mut file = File::options()
        .write(true)
        .open("/proc/thread-self/attr/exec")?;
    // Another file in its place would take the text, and leave the process as it is (CVE-2019-16884).
    if fstatfs(&file)?.f_type != PROC_SUPER_MAGIC {
        return Err(io::Error::other("something is mounted over /proc"));
    }
    file.write_all(label.as_bytes())
}

/// A symlink at `path` is labelled itself.
pub fn set_label(path: &Path, label: &str) -> io::Result<()> {
    Ok(lsetxattr(
        path,
        ATTRIBUTE,
        label.as_bytes(),
        XattrFlags::empty(),
    )?)
}

pub fn label_of(path: &Path) -> io::Result<String> {
    let mut buffer = [0; 1024];
    let length = lgetxattr(path, ATTRIBUTE, &mut buffer)?;
    Ok(String::from_utf8_lossy(&buffer[..length])
        .trim_end_matches('\0')
        .into())
}

/// The option with which every file of a new tmpfs, devpts or overlay has `label`.
pub fn mount_option(label: &str) -> String {
    format!("context={label}")
}
