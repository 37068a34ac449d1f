//! Answers `harden`'s questions from the real host and image.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use agentrt_harden::{NamespaceOwner, Probe, Source, SourceKind};
use agentrt_linux::fd::file_type;
use agentrt_linux::{Root, mountinfo, neutral};
use rustix::fs::{AtFlags, CWD, FileType, StatxAttributes, StatxFlags, statfs, statx};
use rustix::io::Errno;

use super::namespaces::Named;

/// proc, sysfs, cgroup, cgroup2, devpts, debugfs, tracefs, securityfs, bpf, nsfs, mqueue, configfs,
/// binfmt_misc and efivarfs.
const KERNEL_FILE_SYSTEMS: [u32; 14] = [
    0x9fa0,
    0x6265_6572,
    0x0027_e0eb,
    0x6367_7270,
    0x1cd1,
    0x6462_6720,
    0x7472_6163,
    0x7363_6673,
    0xcafe_4a11,
    0x6e73_6673,
    0x1980_0202,
    0x6265_6570,
    0x4249_4e4d,
    0xde5e_81e4,
];

const TOKEN_DEPTH: usize = 8;
const LONGEST_TOKEN: u64 = 64 << 10;

pub(crate) struct HostProbe<'a> {
    /// A relative source is relative to this.
    pub bundle: &'a Path,
    pub image: Option<&'a Root>,
    /// Where the image's files are read. For `sandbox` it is the host's root, whose /etc it shows.
    pub files: Option<&'a Root>,
    pub namespaces: &'a [Named],
    /// For `explain`, whose bundle may come from another machine: a source that is missing here is
    /// judged by its name.
    pub lenient: bool,
}

impl Probe for HostProbe<'_> {
    fn source(&self, path: &Path) -> Result<Source, String> {
        if path.as_os_str().is_empty() {
            return Err("it has no source".into());
        }
        let path = self.bundle.join(path);
        match examine(&path) {
            Err(error) if self.lenient && error.kind() == ErrorKind::NotFound => Ok(guess(path)),
            examined => examined.map_err(|error| neutral(&error)),
        }
    }

    fn image_directory(&self, path: &Path) -> Option<PathBuf> {
        let Some(image) = self.image else {
            return Some(path.into());
        };
        let resolved = image.resolve(path).ok()?;
        matches!(
            image.handle(&resolved).and_then(file_type),
            Ok(FileType::Directory) | Err(Errno::NOENT)
        )
        .then_some(resolved)
    }

    fn image_owner(&self, path: &Path) -> Option<u32> {
        let file = self.image?.follow(path).ok()?;
        Some(rustix::fs::fstat(file).ok()?.st_uid)
    }

    fn image_file(&self, path: &Path) -> Option<String> {
        Some(String::from_utf8_lossy(&self.files?.read(path)?).into_owned())
    }

    fn image_file_path(&self, path: &Path) -> Option<PathBuf> {
        let files = self.files.filter(|files| !files.lacks(path))?;
        let resolved = files.resolve(path).ok()?;
        (files.handle(&resolved).and_then(file_type) == Ok(FileType::RegularFile))
            .then_some(resolved)
    }

    fn image_entries(&self, directory: &Path) -> Vec<PathBuf> {
        self.files
            .map_or(Vec::new(), |files| files.entries(directory))
    }

    fn holds_a_token(&self, path: &Path) -> bool {
        holds_a_token(path, TOKEN_DEPTH)
    }

    fn namespace_owner(&self, path: &Path) -> NamespaceOwner {
        self.namespaces
            .iter()
            .find(|it| it.path == path)
            .map_or(NamespaceOwner::Other, |it| it.owner)
    }
}

/// Whatever its audience, such a token is a JWT that is alone in its file. The kubelet keeps the real
/// files in a directory beside its links, so those need not be followed.
fn holds_a_token(path: &Path, depth: usize) -> bool {
    match fs::symlink_metadata(path) {
        Ok(status) if status.is_dir() && depth > 0 => {
            let mut entries = fs::read_dir(path).into_iter().flatten().flatten();
            entries.any(|entry| holds_a_token(&entry.path(), depth - 1))
        }
        Ok(status) if status.is_file() && status.len() < LONGEST_TOKEN => fs::read_to_string(path)
            .is_ok_and(|text| text.starts_with("eyJ") && text.split('.').count() == 3),
        _ => false,
    }
}

fn examine(path: &Path) -> io::Result<Source> {
    let path = fs::canonicalize(path)?;
    let status = statx(
        CWD,
        &path,
        AtFlags::SYMLINK_NOFOLLOW,
        StatxFlags::TYPE | StatxFlags::MNT_ID,
    )?;
    let kind = match FileType::from_raw_mode(status.stx_mode.into()) {
        _ if KERNEL_FILE_SYSTEMS.contains(&(statfs(&path)?.f_type as u32)) => SourceKind::Kernel,
        FileType::Directory => SourceKind::Directory,
        FileType::RegularFile => SourceKind::File,
        FileType::Socket => SourceKind::Socket,
        FileType::Fifo => SourceKind::Fifo,
        _ => SourceKind::Device,
    };
    let is_mount = status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT);
    let origin = if is_mount {
        origin(&fs::read("/proc/self/mountinfo")?, status.stx_mnt_id)
    } else {
        None
    };
    Ok(Source {
        origin: origin.unwrap_or_else(|| path.clone()),
        path,
        kind,
    })
}

/// Where the root of the mount `id` lies in the oldest of the widest mounts of its file system.
fn origin(table: &[u8], id: u64) -> Option<PathBuf> {
    let mounts: Vec<_> = mountinfo::parse(table).collect();
    let ours = mounts.iter().find(|mount| mount.id() == Some(id))?;
    let root = ours.root();
    let around = mounts
        .iter()
        .filter(|it| it.device() == ours.device() && root.starts_with(it.root()));
    let widest = around.min_by_key(|it| it.root().components().count())?;
    Some(
        widest
            .point()
            .iter()
            .chain(root.strip_prefix(widest.root()).ok()?)
            .collect(),
    )
}

fn guess(path: PathBuf) -> Source {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let kind = match &*name {
        "hosts" | "etc-hosts" | "hostname" | "resolv.conf" | ".containerenv" | "docker-init"
        | "catatonit" => SourceKind::File,
        _ if name.ends_with(".sock") => SourceKind::Socket,
        _ => SourceKind::Directory,
    };
    Source {
        origin: path.clone(),
        path,
        kind,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bind_in_disguise_is_traced_to_where_it_lies() {
        let table = b"1 0 8:1 / / rw - ext4 /dev/sda rw\n\
            2 1 0:20 / /run rw - tmpfs tmpfs rw\n\
            3 1 8:1 /home/a\\040b/.ssh /volumes/keys/_data rw - ext4 /dev/sda rw\n\
            4 1 0:20 / /volumes/run/_data rw - tmpfs tmpfs rw\n\
            5 1 8:2 / /mnt/disk rw - ext4 /dev/sdb rw\n";
        assert_eq!(origin(table, 3), Some("/home/a b/.ssh".into()));
        assert_eq!(origin(table, 4), Some("/run".into()));
        assert_eq!(origin(table, 5), Some("/mnt/disk".into()));
    }
}
