//! The rules for a process, which are the same for a container's first and for each exec.

mod account;
mod credential;
mod environment;
mod id_map;
mod pretence;
mod session;

use std::collections::BTreeMap;

use agentrt_policy::{Isolation, PretendRoot, Profile, Secret, User};
use agentrt_protocol::gate::Loan;
use oci_spec::runtime::{
    IOPriorityClass, Linux, LinuxCapabilities, LinuxMemoryPolicy, LinuxPersonality,
    LinuxSchedulerPolicy as Policy, Process,
};
use serde::{Deserialize, Serialize};

pub(crate) use account::Account;
pub use credential::placeholder;
pub(crate) use credential::require_secrets;
pub use id_map::{IdMap, Mapping};
pub(crate) use pretence::pretended_uid;
pub(crate) use session::leave_the_session;

use crate::change::Changes;
use crate::error::{Error, refuse};
use crate::facts::Facts;
use crate::trust::TrustStores;

/// What every process of one container has in common. It is stored, and holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Context {
    /// The first process's user, who also takes root's place in an exec.
    pub user: User,
    /// The user namespace that the seal enters, if the container needs one.
    pub id_map: Option<IdMap>,
    rootless: bool,
    pub hostname: String,
    home: String,
    /// The spec's `HOME`, if it could not be used. Engines give it to each exec again.
    unfit_home: Option<String>,
    keep_env: Vec<String>,
    secrets: Vec<Secret>,
    /// Of the secrets that come from files, by variable.
    placeholders: BTreeMap<String, String>,
    salt: String,
    /// Whether the image's JVMs find the session's authority in their own stores.
    #[serde(default)]
    covers_java: bool,
    /// The image's other users that have a home, each with that.
    #[serde(default)]
    other_homes: Vec<(u32, String)>,
    #[serde(default)]
    pub pretend_root: Option<PretendRoot>,
    /// Whether root may be pretended in an image with musl, which loads a library only for a variable.
    #[serde(default)]
    has_musl: bool,
    #[serde(default)]
    pub isolation: Isolation,
    #[serde(default)]
    has_selinux: bool,
    /// The spec gives these two to the container, and the kernel only to a process and its children.
    #[serde(default)]
    pub personality: Option<LinuxPersonality>,
    #[serde(default)]
    pub memory_policy: Option<LinuxMemoryPolicy>,
}

impl Context {
    pub(crate) fn new(
        account: &Account,
        hostname: &str,
        linux: &Linux,
        stores: &TrustStores,
        profile: &Profile,
        facts: &Facts<'_>,
    ) -> Result<Self, Error> {
        let placeholder = |(name, value): (&String, &String)| {
            (
                name.clone(),
                credential::placeholder(&facts.salt, name, value),
            )
        };
        let musl = format!("/lib/ld-musl-{}.so.1", std::env::consts::ARCH);
        Ok(Self {
            user: account.user,
            id_map: IdMap::for_container(linux, account.user, facts)?,
            rootless: facts.rootless.is_some(),
            hostname: hostname.into(),
            home: account.home.clone(),
            unfit_home: account.unfit_home.clone(),
            keep_env: profile.process.keep_env.clone(),
            secrets: profile.secrets.clone(),
            placeholders: facts.secret_files.iter().map(placeholder).collect(),
            salt: facts.salt.clone(),
            covers_java: !stores.java.is_empty(),
            other_homes: account.other_homes.clone(),
            isolation: profile.isolation,
            has_selinux: facts.has_selinux,
            personality: None,
            memory_policy: None,
            pretend_root: profile.process.pretend_root,
            has_musl: profile.process.pretend_root.is_some()
                && facts.probe.image_file_path(musl.as_ref()).is_some(),
        })
    }

    /// `linux` has been hardened.
    pub(crate) fn keep_for_execs(&mut self, linux: &Linux) {
        self.personality.clone_from(linux.personality());
        self.memory_policy.clone_from(linux.memory_policy());
    }

    /// For an exec as `uid`, who may have been added since the start. `passwd` gives the container's file.
    pub fn knowing_user(&self, uid: u32, passwd: impl FnOnce() -> Option<String>) -> Self {
        let mut context = self.clone();
        let is_known =
            uid == 0 || uid == self.user.uid || self.other_homes.iter().any(|(its, _)| *its == uid);
        if !is_known && self.pretend_root.is_some() {
            let home = passwd().and_then(|passwd| account::home_of(&passwd, uid));
            context.other_homes.extend(home.map(|home| (uid, home)));
        }
        context
    }

    /// For an exec as another `user` than the first process's: a context in which that is only another name
    /// for the same user. All that can be written belongs to one user, the workspace too.
    pub fn renamed_to(&self, user: &oci_spec::runtime::User) -> Option<Self> {
        let user = User {
            uid: user.uid(),
            gid: user.gid(),
        };
        // A virtual machine's files are all made by one process of the host, which cannot take another group.
        let is_another = user.uid != self.user.uid
            || self.isolation == Isolation::Vm && user.gid != self.user.gid;
        is_another.then(|| Self {
            id_map: Some(IdMap::with_swapped(self.id_map.as_ref(), self.user, user)),
            ..self.clone()
        })
    }

    /// For a kernel whose ids are the container's own.
    pub fn without_id_map(&self) -> Self {
        Self {
            id_map: None,
            ..self.clone()
        }
    }

    /// A hardened process's `user`, as the runtime numbers it.
    pub fn outside_user(&self, user: &oci_spec::runtime::User) -> oci_spec::runtime::User {
        // Hardening has checked that the ids are mapped. If one were not, this would be the safe one.
        const NOBODY: u32 = 65534;
        let outside_gid = |gid: &u32| self.outside_gid(*gid).unwrap_or(NOBODY);
        let groups = user.additional_gids().iter().flatten().map(outside_gid);
        let mut outside = user.clone();
        outside.set_uid(self.outside_uid(user.uid()).unwrap_or(NOBODY));
        outside.set_gid(outside_gid(&user.gid()));
        outside.set_additional_gids(Some(groups.collect()));
        outside
    }

    /// `uid` as the runtime numbers it. `None` if the container's user namespace lacks it.
    pub fn outside_uid(&self, uid: u32) -> Option<u32> {
        self.id_map
            .as_ref()
            .map_or(Some(uid), |map| map.uids.outside(uid))
    }

    pub fn outside_gid(&self, gid: u32) -> Option<u32> {
        self.id_map
            .as_ref()
            .map_or(Some(gid), |map| map.gids.outside(gid))
    }
}

/// Refuses what is malformed, before anything relies on it.
pub(crate) fn check(process: &Process) -> Result<(), Error> {
    let invalid = |problem: &str| Err(Error::Bundle(problem.into()));
    let args = process.args().iter().flatten();
    let env = process.env().iter().flatten();
    if args.clone().next().is_none_or(String::is_empty) {
        return invalid("process.args is empty; give a command");
    }
    if !process.cwd().is_absolute() {
        return invalid("process.cwd is not an absolute path");
    }
    if args.chain(env.clone()).any(|text| text.contains('\0')) {
        return invalid("process.args or process.env holds a NUL byte");
    }
    // By position, as the text may be a credential.
    if let Some(index) = env
        .clone()
        .position(|entry| entry.find('=').is_none_or(|at| at == 0))
    {
        return invalid(&format!(
            "entry {index} of process.env is not of the form NAME=value"
        ));
    }
    if let Some(limit) = process
        .rlimits()
        .iter()
        .flatten()
        .find(|it| it.soft() > it.hard())
    {
        return invalid(&format!("the soft {} is above the hard one", limit.typ()));
    }
    if process.user().umask().is_some_and(|umask| umask > 0o777) {
        return invalid("process.user.umask is above 0777");
    }
    let user = process.user();
    let groups = user.additional_gids().iter().flatten().copied();
    if groups
        .chain([user.uid(), user.gid()])
        .any(|id| id == u32::MAX)
    {
        let why = "the kernel reads it as \"no change\", which would leave the process root";
        return refuse("the id 4294967295", why, "pick another user and group");
    }
    Ok(())
}

fn check_label(process: &mut Process, context: &Context) -> Result<(), Error> {
    process.set_selinux_label(process.selinux_label().clone().filter(|it| !it.is_empty()));
    match process.selinux_label() {
        Some(label) if !context.has_selinux => refuse(
            format!("the SELinux label {label}"),
            "this host has SELinux off",
            "pass --security-opt label=disable",
        ),
        _ => Ok(()),
    }
}

/// `from_files` has the values of the secrets that come from files, at `create` alone.
pub(crate) fn harden(
    process: &mut Process,
    context: &Context,
    from_files: &BTreeMap<String, String>,
    changes: &mut Changes,
) -> Result<Vec<Loan>, Error> {
    pretence::decide(process, context, changes);
    force_non_root(process, context, changes)?;
    force_no_privileges(process, changes);
    drop_priorities(process, changes);
    check_label(process, context)?;
    crate::unsupported::drop_from_process(process, changes);
    crate::own_kernel::harden_process(process, context.isolation, changes);
    let mut env = environment::Environment::of(process);
    let loans = credential::withhold(process, &mut env, context, from_files, changes);
    environment::furnish(&mut env, process, context, changes);
    process.set_env(Some(env.into()));
    Ok(loans)
}

fn force_non_root(
    process: &mut Process,
    context: &Context,
    changes: &mut Changes,
) -> Result<(), Error> {
    let reason = "nothing runs as root, or in root's groups";
    let user = process.user_mut();
    let was_root = user.uid() == 0;
    let User { uid, gid } = account::without_root(user.uid(), user.gid(), context.user);
    user.set_uid(changes.set("process.user.uid", &user.uid(), uid, reason));
    user.set_gid(changes.set("process.user.gid", &user.gid(), gid, reason));
    let mut groups = user.additional_gids().clone().unwrap_or_default();
    groups.retain(|group| !was_root && *group != 0);
    // An empty list would keep the runtime's own groups.
    if groups.is_empty() {
        groups.push(gid);
    }
    let outside = groups
        .iter()
        .chain([&gid])
        .map(|gid| context.outside_gid(*gid));
    // A rootless runtime's own ids are not root's, though it numbers them 0.
    let usable = |id: Option<u32>| id.is_some_and(|id| id != 0 || context.rootless);
    if !outside.chain([context.outside_uid(uid)]).all(usable) {
        return refuse(
            format!("to run as {uid}:{gid}"),
            "the container's user namespace lacks that user or a group of it, or maps it to root",
            "map 65536 ids that leave out the host's root, or pick a user that is mapped",
        );
    }
    user.set_additional_gids(changes.set(
        "process.user.additionalGids",
        user.additional_gids(),
        Some(groups),
        reason,
    ));
    Ok(())
}

fn force_no_privileges(process: &mut Process, changes: &mut Changes) {
    // All five sets are written out: to libcontainer, a missing one means "keep it".
    let empty = || Some(Default::default());
    let mut none = LinuxCapabilities::default();
    none.set_bounding(empty())
        .set_effective(empty())
        .set_permitted(empty());
    none.set_inheritable(empty()).set_ambient(empty());
    if process.capabilities().as_ref() != Some(&none) {
        let bounding = process
            .capabilities()
            .iter()
            .flat_map(|sets| sets.bounding())
            .flatten();
        let mut names: Vec<_> = bounding.map(|name| format!("CAP_{name}")).collect();
        names.sort();
        changes.record(
            "process.capabilities",
            names,
            [(); 0],
            "no process holds a capability",
        );
    }
    process.set_capabilities(Some(none));

    let reason = "a setuid program gains nothing";
    let asked = process.no_new_privileges();
    process.set_no_new_privileges(changes.set(
        "process.noNewPrivileges",
        &asked,
        Some(true),
        reason,
    ));
}

fn drop_priorities(process: &mut Process, changes: &mut Changes) {
    let reason = "the workload could starve the warden that ends it";
    if let Some(scheduler) = process.scheduler() {
        let ordinary = matches!(
            scheduler.policy(),
            Policy::SchedOther | Policy::SchedBatch | Policy::SchedIdle
        );
        if !ordinary || scheduler.nice().is_some_and(|nice| nice < 0) {
            changes.record("process.scheduler", scheduler, (), reason);
            process.set_scheduler(None);
        }
    }
    if process
        .io_priority()
        .is_some_and(|it| it.class() == IOPriorityClass::IoprioClassRt)
    {
        changes.record("process.ioPriority", process.io_priority(), (), reason);
        process.set_io_priority(None);
    }
}
