//! Where a workspace's bytes are parsed: in a child process that has the rights of the workspace's
//! owner, and bounded memory and time.
//!
//! The parent may be root. It opens, copies and renames files, and never looks into one of git's.
//! The child works out what to show or to write, and hands the parent only that. It cannot read the
//! session's store, so the parent opens files there for it, read-only.

use agentrt_linux::child::memory_file;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Seek, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::OnceLock;

use rustix::fs::OFlags;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recv, recvmsg, send, sendmsg,
    socketpair,
};
use rustix::process::{
    Gid, Pid, Resource, Rlimit, Signal, Uid, WaitOptions, getrlimit, setrlimit, waitpid,
};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::fs::path;
use crate::layer::view::View;

const MEMORY: u64 = 8 << 30;
const PROCESSOR_SECONDS: u64 = 300;

/// The child's way to its parent. It is never set in the parent.
static PARENT: OnceLock<OwnedFd> = OnceLock::new();

/// Which process parses the bytes of a workspace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parser {
    /// A child with the rights of the workspace's owner. The caller must have one thread.
    Confined,
    /// The caller itself. This is for tests, which have several threads and so cannot fork.
    InProcess,
}

/// What the child asks of the parent when it is refused a file.
#[derive(Serialize, Deserialize)]
struct OpenRequest<'a> {
    /// The descriptor of one of the view's trees, which has the same number in both processes.
    tree: RawFd,
    at: &'a [u8],
    flags: u32,
}

#[derive(Serialize, Deserialize)]
enum Outcome<T> {
    Done(T),
    ClosedPipe,
    Failed(String),
}

impl Parser {
    /// Runs `work`, which reads `view`. Only what it returns or writes to a file reaches the caller.
    pub(crate) fn run<T: Serialize + DeserializeOwned>(
        self,
        view: &View,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if self == Self::InProcess {
            return work();
        }
        let failed = Error::at("start a process to read", view.store.root());
        match run_in_child(view, work).map_err(failed)? {
            Ok(Outcome::Done(value)) => Ok(value),
            Ok(Outcome::ClosedPipe) => Err(Error::Output(io::ErrorKind::BrokenPipe.into())),
            Ok(Outcome::Failed(message)) => Err(Error::Reported(message)),
            Err(death) => Err(death),
        }
    }
}

fn run_in_child<T: Serialize + DeserializeOwned>(
    view: &View,
    work: impl FnOnce() -> Result<T>,
) -> io::Result<Result<Outcome<T>>> {
    let kind = SocketType::SEQPACKET;
    let flags = SocketFlags::CLOEXEC;
    let (parents_end, childs_end) = socketpair(AddressFamily::UNIX, kind, flags, None)?;
    let mut answer = memory_file(b"")?;
    let parent = rustix::process::getpid();
    // The parent's copy of `childs_end` is closed with this closure.
    let child = agentrt_sys::process::fork(|| {
        PARENT.get_or_init(|| childs_end);
        let confined = give_up_rights(view.owner(), parent);
        let confined = confined.map_err(Error::at("drop privileges for", Path::new("the parser")));
        let outcome = match confined.and_then(|()| work()) {
            Ok(value) => Outcome::Done(value),
            Err(error) if error.is_closed_pipe() => Outcome::ClosedPipe,
            Err(error) => Outcome::Failed(error.to_string()),
        };
        let bytes = postcard::to_stdvec(&outcome).map_err(io::Error::other);
        i32::from(bytes.and_then(|bytes| answer.write_all(&bytes)).is_err())
    })?;
    let served = serve(view, &parents_end);
    let ended = retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()))?;
    served?;

    let status = ended.map(|(_, status)| status);
    if status.and_then(|status| status.exit_status()) != Some(0) {
        return Ok(Err(Error::ParserDied(format!(
            "failed, or went past its limit of {} GiB or {PROCESSOR_SECONDS} s of processor time",
            MEMORY >> 30
        ))));
    }
    let mut bytes = Vec::new();
    answer.rewind()?;
    answer.read_to_end(&mut bytes)?;
    let outcome = postcard::from_bytes(&bytes).map_err(io::Error::other)?;
    Ok(Ok(outcome))
}

fn give_up_rights((uid, gid): (u32, u32), parent: Pid) -> io::Result<()> {
    let limits = [
        (Resource::Data, MEMORY),
        (Resource::Cpu, PROCESSOR_SECONDS),
        (Resource::Core, 0),
    ];
    for (resource, limit) in limits {
        let limit = Some(getrlimit(resource).current.unwrap_or(limit).min(limit));
        let both = Rlimit {
            current: limit,
            maximum: limit,
        };
        setrlimit(resource, both)?;
    }
    if rustix::process::geteuid().is_root() {
        let uid = Uid::from_raw(uid);
        let gid = Gid::from_raw(gid);
        let became_owner = thread::set_thread_groups(&[])
            .and_then(|()| thread::set_thread_res_gid(gid, gid, gid))
            .and_then(|()| thread::set_thread_res_uid(uid, uid, uid));
        match became_owner {
            // Root of a user namespace that lacks these ids is an ordinary user outside it.
            Ok(()) | Err(Errno::INVAL | Errno::PERM) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    thread::set_capabilities(None, none)?;
    thread::set_no_new_privs(true)?;
    // A change of user clears this signal, so it is asked for last.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    match rustix::process::getppid() == Some(parent) {
        true => Ok(()),
        false => Err(Errno::SRCH.into()),
    }
}

/// Answers the child's requests until it ends.
fn serve(view: &View, child: &OwnedFd) -> io::Result<()> {
    let mut buffer = [0; 8192];
    loop {
        let (length, _) = retry_on_intr(|| recv(child, &mut buffer, RecvFlags::empty()))?;
        if length == 0 {
            return Ok(());
        }
        let request = postcard::from_bytes(&buffer[..length]).map_err(|_| Errno::INVAL);
        let opened = request.and_then(|request| open_for_child(view, &request));

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        let descriptors = Vec::from_iter(opened.as_ref().map(AsFd::as_fd));
        if opened.is_ok() {
            attached.push(SendAncillaryMessage::ScmRights(&descriptors));
        }
        let errno = opened.as_ref().map_or_else(|it| it.raw_os_error(), |_| 0);
        let errno = errno.to_ne_bytes();
        let reply = [IoSlice::new(&errno)];
        sendmsg(child, &reply, &mut attached, SendFlags::NOSIGNAL)?;
    }
}

/// The child gets no more than the workload could read.
fn open_for_child(view: &View, request: &OpenRequest) -> rustix::io::Result<OwnedFd> {
    let mut trees = view.trees();
    let tree = trees.find(|tree| tree.as_fd().as_raw_fd() == request.tree);
    let is_host = view.host.as_ref().map(|host| host.as_fd().as_raw_fd()) == Some(request.tree);
    let at = path::normal(path::native(request.at)).ok_or(Errno::ACCESS)?;
    if is_host && view.baseline.hides(&at) && !is_gits_config(&at) {
        return Err(Errno::ACCESS);
    }
    let flags = OFlags::from_bits_retain(request.flags) & (OFlags::PATH | OFlags::DIRECTORY);
    let flags = match flags.contains(OFlags::PATH) {
        true => flags,
        false => flags | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY,
    };
    tree.ok_or(Errno::ACCESS)?.open_at(&at, flags)
}

/// It may have been shown redacted, and yet says which files the host's git runs.
fn is_gits_config(at: &[u8]) -> bool {
    crate::git::split_git_dir(at).is_some() && path::name(at) == b"config"
}

/// In the child, has the parent open `at` in `tree` for reading. Elsewhere the refusal stands.
pub fn open_through_parent(tree: RawFd, at: &[u8], flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let parent = PARENT.get().ok_or(Errno::ACCESS)?;
    let flags = flags.bits();
    let request = postcard::to_stdvec(&OpenRequest { tree, at, flags });
    send(
        parent,
        &request.map_err(|_| Errno::INVAL)?,
        SendFlags::NOSIGNAL,
    )?;

    let mut errno = [0; 4];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let mut reply = [IoSliceMut::new(&mut errno)];
    retry_on_intr(|| recvmsg(parent, &mut reply, &mut attached, RecvFlags::CMSG_CLOEXEC))?;
    if let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = attached.drain().next()
        && let Some(descriptor) = descriptors.next()
    {
        return Ok(descriptor);
    }
    match i32::from_ne_bytes(errno) {
        0 => Err(Errno::IO),
        errno => Err(Errno::from_raw_os_error(errno)),
    }
}

/// A file in memory, in which the child leaves content for the parent to write.
pub struct Spool(File);

/// Where in the spool one content is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Spooled {
    start: u64,
    length: u64,
}

impl Spooled {
    pub fn length(self) -> u64 {
        self.length
    }
}

impl Spool {
    pub fn new() -> Result<Self> {
        memory_file(b"").map(Self).map_err(Self::failed())
    }

    pub fn add(&self, bytes: &[u8]) -> Result<Spooled> {
        let start = (&self.0).seek(io::SeekFrom::End(0));
        let start = start.map_err(Self::failed())?;
        (&self.0).write_all(bytes).map_err(Self::failed())?;
        let length = bytes.len() as u64;
        Ok(Spooled { start, length })
    }

    pub fn read(&self, spooled: Spooled) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        (&self.0)
            .seek(io::SeekFrom::Start(spooled.start))
            .and_then(|_| (&self.0).take(spooled.length).read_to_end(&mut bytes))
            .map_err(Self::failed())?;
        Ok(bytes)
    }

    fn failed() -> impl FnOnce(io::Error) -> Error {
        Error::at("keep new content in", Path::new("memory"))
    }
}
