//! The part of `create` that runs in the usher.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use agentrt_harden::{Engine, NamespaceOwner, SYSTEM_DIRECTORIES};
use agentrt_policy::credential::Detector;
use agentrt_protocol::Event;
use agentrt_protocol::warden::Cgroup;
use agentrt_sys::namespace::{UnshareFlags, unshare};
use oci_spec::runtime::{LinuxNamespaceType, LinuxTimeOffset};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{Creation, Guards, has};
use crate::error::{Context, Result};
use crate::launch::{self, Entry, Ruleset, Sealing};
use crate::prepare::Prepared;
use crate::{cgroup, greeting, stage};

impl Creation<'_> {
    pub(super) fn enter(&self, guards: &Guards, v1: Option<&Cgroup>) -> Result<Entry> {
        let Prepared {
            hardened, profile, ..
        } = &self.prepared;
        let process = hardened.process().process();
        let stage = self.dir.path.join("stage");
        fs::create_dir(&stage).at("create", &stage)?;
        let has_sysfs = self.network.sysfs.is_some();
        let loans = hardened.process().loans().iter();
        let detector =
            Detector::new(loans.map(|loan| (loan.value.as_str(), loan.placeholder.as_str())));
        let tree = stage::build(&stage::Site {
            mounts: &hardened.mounts().mounts,
            rootfs: &self.prepared.rootfs,
            rootfs_is_the_engines: guards.rootfs_is_the_engines,
            stage: &stage,
            scratch: &self.scratch(),
            session: &self.session,
            detector: &detector,
            is_sandbox: self.prepared.caller.engine == Engine::Sandbox,
            rootless: self.prepared.rootless,
            owner: launch::outside_ids(process, hardened.context()),
            user: (process.user().uid(), process.user().gid()),
            cwd: process.cwd(),
            sysfs: self.network.sysfs.as_ref().map(AsFd::as_fd),
            cgroup_v1: v1.filter(|_| has_sysfs),
        })?;
        // After the staging, whose cached directories would count against the container's memory.
        v1.map(cgroup::join_v1).transpose()?;
        self.enter_pid_and_time()?;

        let keep = |fd: &OwnedFd| fd.try_clone().or_cannot("keep a namespace");
        Ok(Entry {
            spec: launch::for_init(
                &self.prepared,
                &self.network,
                has_sysfs && cgroup::is_unified(),
            ),
            first: Some((tree.root, self.hook_state(None))),
            sealing: Sealing {
                process: process.clone(),
                inner_network: keep(&self.network.inner)?,
                user_namespace: guards.user_namespace.as_ref().map(keep).transpose()?,
                ruleset: Ruleset::New {
                    writable: tree.writable,
                    read_only: hardened
                        .spec()
                        .linux()
                        .iter()
                        .flat_map(|it| it.readonly_paths())
                        .flatten()
                        .cloned()
                        .collect(),
                    ptrace: profile.process.ptrace,
                },
                filter: guards.filter.program.clone(),
                rlimits: launch::rlimits(process, guards.rlimit_fallback),
                greeting: self.greeting(&tree.advice, &tree.report.events),
            },
            staged: tree.report,
            lookouts: tree.lookouts,
        })
    }

    /// What a person at the terminal should know. `sandbox` says what changed at its end instead.
    fn greeting(&self, advice: &[String], files: &[Event]) -> String {
        let (
            Prepared {
                hardened, caller, ..
            },
            id,
        ) = (&self.prepared, self.session.short_id());
        let is_sandbox = caller.engine == Engine::Sandbox;
        let held = hardened
            .workspaces()
            .next()
            .filter(|_| !is_sandbox)
            .map(|workspace| {
                format!(
                    "changes in {} are held: see `agentrt diff {id}`, then `agentrt apply {id}`",
                    workspace.display()
                )
            });
        let is_read = is_sandbox || hardened.process().process().terminal() == Some(true);
        let rewrites: Vec<_> = hardened
            .process()
            .changes()
            .iter()
            .filter(|change| change.loss == agentrt_harden::Loss::Notable)
            .map(Event::from)
            .collect();
        // What the host's system directories lose is the same at every start, and is in the log.
        let is_the_systems = |event: &&Event| {
            let is_beneath = |(path, _): (&str, _)| {
                SYSTEM_DIRECTORIES
                    .iter()
                    .any(|it| Path::new(path).starts_with(it))
            };
            let in_workspace = |(path, _): (&str, _)| {
                hardened
                    .workspaces()
                    .any(|it| Path::new(path).starts_with(it))
            };
            is_sandbox
                && event
                    .withheld()
                    .is_some_and(|it| is_beneath(it) && !in_workspace(it))
        };
        let files = files.iter().filter(|event| !is_the_systems(event));
        let withheld = greeting::withheld(rewrites.iter().chain(files), id);
        let lines = held
            .into_iter()
            .chain(withheld)
            .chain(advice.iter().cloned())
            .chain(self.prepared.profile.doubts());
        greeting::lines(lines.filter(|_| is_read))
    }

    /// The two namespaces that only a child enters.
    fn enter_pid_and_time(&self) -> Result<()> {
        let spec = self.prepared.hardened.spec();
        if has(spec, LinuxNamespaceType::Time) {
            let offsets = spec
                .linux()
                .iter()
                .flat_map(|linux| linux.time_offsets())
                .flatten();
            let line = |(clock, it): (_, &LinuxTimeOffset)| {
                format!(
                    "{clock} {} {}\n",
                    it.secs().unwrap_or(0),
                    it.nanosecs().unwrap_or(0)
                )
            };
            let made = unshare(UnshareFlags::NEWTIME).and_then(|()| {
                fs::write(
                    "/proc/self/timens_offsets",
                    offsets.map(line).collect::<String>(),
                )
            });
            made.or_cannot("make a time namespace")?;
        }
        let mut named = self.prepared.namespaces.iter();
        match named
            .find(|it| it.kind == LinuxNamespaceType::Pid && it.owner == NamespaceOwner::Agentrt)
        {
            Some(joined) => {
                move_into_link_name_space(joined.file.as_fd(), Some(LinkNameSpaceType::ProcessID))
                    .at("join", &joined.path)
            }
            None => unshare(UnshareFlags::NEWPID).or_cannot("make a pid namespace"),
        }
    }
}
