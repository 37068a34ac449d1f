//! An image that holds nothing but this program and its libraries.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

pub const PROGRAM: &str = "/agentrt";

/// Fills the new directory `rootfs`. Returns the variable by which the libraries are found.
pub fn lay_out(rootfs: &Path) -> io::Result<String> {
    // With this variable the dynamic loader lists the libraries, and runs nothing.
    let listed = Command::new("/proc/self/exe")
        .arg("--version")
        .env("LD_TRACE_LOADED_OBJECTS", "1")
        .output()?;
    let listed = String::from_utf8_lossy(&listed.stdout);
    let libraries: Vec<_> = listed
        .split_whitespace()
        .filter(|word| word.starts_with('/'))
        .collect();
    for (from, to) in libraries
        .iter()
        .map(|it| (*it, *it))
        .chain([("/proc/self/exe", PROGRAM)])
    {
        let to = rootfs.join(&to[1..]);
        fs::create_dir_all(to.parent().unwrap_or(rootfs))?;
        fs::copy(from, &to)?;
        // Whatever our umask is.
        let mut made = to.ancestors().take_while(|path| path.starts_with(rootfs));
        made.try_for_each(|path| fs::set_permissions(path, fs::Permissions::from_mode(0o755)))?;
    }
    let directories: Vec<_> = libraries
        .iter()
        .filter_map(|it| Some(it.rsplit_once('/')?.0))
        .collect();
    Ok(format!("LD_LIBRARY_PATH={}", directories.join(":")))
}

pub fn pack(rootfs: &Path, archive: &Path) -> io::Result<()> {
    let mut builder = tar::Builder::new(fs::File::create(archive)?);
    builder.mode(tar::HeaderMode::Deterministic);
    builder.append_dir_all(".", rootfs)?;
    builder.finish()
}
