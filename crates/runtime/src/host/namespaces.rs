//! The namespaces that a spec names by path. Each is opened once, so that the one that was judged
//! is the one that is joined: `/proc/PID/ns/…` changes its meaning when the pid is reused.

use std::fs::{self, File, OpenOptions};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use agentrt_harden::{IdMap, Mapping, NamespaceOwner};
use agentrt_linux::{Context, idmap, neutral};
use agentrt_protocol::Channel;
use agentrt_protocol::warden::{in_place_of_the_hosts, registry_entry};
use agentrt_sys::namespace::{UnshareFlags, kind_of};
use oci_spec::runtime::{LinuxNamespaceType as Type, Spec};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::error::{Error, Result};

const NSFS_MAGIC: rustix::fs::FsWord = 0x6e73_6673;

pub(crate) struct Named {
    pub kind: Type,
    pub path: PathBuf,
    pub file: File,
    pub owner: NamespaceOwner,
    /// Its name in the registry, whether or not it is there.
    pub entry: PathBuf,
}

/// Each namespace of the spec, with its path unless it is to be a new one.
pub(crate) fn listed(spec: &Spec) -> impl Iterator<Item = (Type, Option<&Path>)> {
    let all = spec
        .linux()
        .iter()
        .flat_map(|linux| linux.namespaces())
        .flatten();
    all.map(|it| {
        (
            it.typ(),
            it.path()
                .as_deref()
                .filter(|path| !path.as_os_str().is_empty()),
        )
    })
}

/// With `lenient`, one that cannot be opened is left out.
pub(crate) fn open(spec: &Spec, registry: &Path, lenient: bool) -> Result<Vec<Named>> {
    let mut opened = Vec::new();
    for (kind, path) in listed(spec) {
        let Some(path) = path else { continue };
        match Named::open(kind, path, registry) {
            Ok(named) => opened.push(named),
            Err(_) if lenient => {}
            Err(error) => return Err(error),
        }
    }
    Ok(opened)
}

impl Named {
    fn open(kind: Type, path: &Path, registry: &Path) -> Result<Self> {
        let failed = |cause: String| {
            Error::cannot(
                format_args!("join the {kind} namespace {}", path.display()),
                cause,
            )
        };
        let mut options = OpenOptions::new();
        let file = options
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)
            .map_err(|error| failed(neutral(&error)))?;
        let inode = file
            .metadata()
            .map_err(|error| failed(neutral(&error)))?
            .ino();
        if !rustix::fs::fstatfs(&file).is_ok_and(|it| it.f_type == NSFS_MAGIC) {
            return Err(failed("that is no namespace".into()));
        }
        if kind_of(file.as_fd()).ok() != Some(flag_of(kind)) {
            return Err(failed("that is a namespace of another type".into()));
        }
        let entry = registry_entry(registry, inode);
        let owner = if fs::metadata(format!("/proc/self/ns/{kind}"))
            .is_ok_and(|ours| ours.ino() == inode)
        {
            NamespaceOwner::Host
        } else if Channel::connect(&entry).is_ok() {
            NamespaceOwner::Agentrt
        } else if kind == Type::Pid && Channel::connect(&in_place_of_the_hosts(&entry)).is_ok() {
            NamespaceOwner::InPlaceOfTheHosts
        } else {
            NamespaceOwner::Other
        };
        Ok(Self {
            kind,
            path: path.into(),
            file,
            owner,
            entry,
        })
    }
}

fn flag_of(kind: Type) -> UnshareFlags {
    match kind {
        Type::Cgroup => UnshareFlags::NEWCGROUP,
        Type::Ipc => UnshareFlags::NEWIPC,
        Type::Mount => UnshareFlags::NEWNS,
        Type::Network => UnshareFlags::NEWNET,
        Type::Pid => UnshareFlags::NEWPID,
        Type::Time => UnshareFlags::NEWTIME,
        Type::User => UnshareFlags::NEWUSER,
        Type::Uts => UnshareFlags::NEWUTS,
    }
}

/// The ids of the user namespace among `named`, unless that is our own.
pub(crate) fn joined_ids(named: &[Named]) -> Result<Option<IdMap>> {
    let is_other = |it: &&Named| it.kind == Type::User && it.owner != NamespaceOwner::Host;
    let Some(user) = named.iter().find(is_other) else {
        return Ok(None);
    };
    let maps = idmap::maps_of(&user.file).at("join the user namespace", &user.path)?;
    let [uids, gids] = maps.map(|text| Mapping::parse(&text));
    Ok(Some(IdMap { uids, gids }))
}

/// The name that a container has if its spec gives none: that of the namespace which it joins, or ours.
pub(crate) fn hostname(named: &[Named]) -> String {
    let current = || {
        rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned()
    };
    let joined = named
        .iter()
        .find(|it| it.kind == Type::Uts && it.owner == NamespaceOwner::Agentrt);
    let in_joined = |joined: &Named| {
        let look = || {
            move_into_link_name_space(
                joined.file.as_fd(),
                Some(LinkNameSpaceType::HostNameAndNISDomainName),
            )
            .map(|()| current())
        };
        agentrt_linux::thread::apart(look).ok()?.ok()
    };
    joined.and_then(in_joined).unwrap_or_else(current)
}
