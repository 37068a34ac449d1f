//! Every namespace is the container's own, or another sealed container's.

use std::path::PathBuf;

use agentrt_policy::Profile;
use oci_spec::runtime::{Linux, LinuxNamespace, LinuxNamespaceType as Type, Spec};

use crate::change::Changes;
use crate::error::{Error, refuse};
use crate::facts::{Engine, Facts, NamespaceOwner};
use crate::process::Context;

/// The network namespace that the engine asked for, from which the gate dials.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outer {
    Host,
    /// A new one, which the engine will find through init's pid.
    New,
    /// One that exists. It may be either half of another container's pair.
    Joined(PathBuf),
}

pub(crate) fn force_private(
    linux: &mut Linux,
    profile: &Profile,
    facts: &Facts<'_>,
    changes: &mut Changes,
) -> Result<Outer, Error> {
    let mut list = linux.namespaces().clone().unwrap_or_default();
    for (index, namespace) in list.iter().enumerate() {
        if list[..index]
            .iter()
            .any(|earlier| earlier.typ() == namespace.typ())
        {
            return Err(Error::Bundle(format!(
                "it lists the {} namespace twice",
                namespace.typ()
            )));
        }
    }

    let has_offsets = linux.time_offsets().iter().any(|all| !all.is_empty());
    if has_offsets && list.iter().all(|it| it.typ() != Type::Time) {
        return Err(Error::Bundle(
            "it has timeOffsets, and lists no time namespace".into(),
        ));
    }

    let mut outer = Outer::New;
    for kind in [
        Type::Mount,
        Type::Pid,
        Type::Ipc,
        Type::Uts,
        Type::Cgroup,
        Type::Network,
        Type::Time,
    ] {
        let index = list.iter().position(|namespace| namespace.typ() == kind);
        let path = index.and_then(|index| list[index].path().clone());
        let path = path.filter(|path| !path.as_os_str().is_empty());
        let owner = match &path {
            Some(path) => facts.probe.namespace_owner(path),
            None if index.is_none() && kind != Type::Time => NamespaceOwner::Host,
            None => {
                list.iter_mut()
                    .filter(|it| it.typ() == kind)
                    .for_each(|it| _ = it.set_path(None));
                continue;
            }
        };
        let reason = match (kind, owner, &path) {
            (Type::Pid | Type::Ipc | Type::Uts, NamespaceOwner::Agentrt, _) => continue,
            (Type::Network, NamespaceOwner::Host, _) => {
                outer = Outer::Host;
                "only the gate is on the host's network"
            }
            (Type::Network, _, Some(path)) => {
                outer = Outer::Joined(path.clone());
                continue;
            }
            (Type::Pid | Type::Ipc | Type::Mount, _, Some(path))
                if owner != NamespaceOwner::InPlaceOfTheHosts =>
            {
                return refuse(
                    format!("to join the {kind} namespace {}", path.display()),
                    "it would reach processes or files that are not sealed",
                    "share only pid and ipc namespaces, between running agentrt containers that are both of the isolation `native`",
                );
            }
            _ => "a namespace is shared only with other sealed containers",
        };
        let from = path.map_or("host".into(), |path| path.display().to_string());
        changes.record(
            &format!("linux.namespaces[{kind}]"),
            from,
            "private",
            reason,
        );
        list.retain(|namespace| namespace.typ() != kind);
        let mut private = LinuxNamespace::default();
        private.set_typ(kind);
        list.push(private);
    }
    linux.set_namespaces(Some(list));

    // `sandbox` has them listen on loopback alone.
    if outer == Outer::Host && !profile.network.ports.is_empty() && facts.engine != Engine::Sandbox
    {
        return refuse(
            "network.ports on the host's network",
            "they would listen on every address of the host",
            "give the container or pod a network of its own, or use a profile without ports",
        );
    }
    Ok(outer)
}

/// The seal enters the user namespace that the spec names, if that has the ids which the container needs.
pub(crate) fn join_user_if_alike(
    linux: &mut Linux,
    context: &Context,
    facts: &Facts<'_>,
    changes: &mut Changes,
) {
    let both = context.id_map.as_ref().zip(facts.joined_ids.as_ref());
    let is_alike = both.is_some_and(|(needed, joined)| needed.is_like(joined));
    let mut listed = linux.namespaces_mut().iter_mut().flatten();
    if let Some(user) = listed.find(|it| it.typ() == Type::User && !is_alike) {
        if let Some(path) = user.path().as_ref().filter(|it| !it.as_os_str().is_empty()) {
            let reason = "that one does not map the ids as the container needs them";
            changes.record("linux.namespaces[user]", path, "private", reason);
        }
        user.set_path(None);
    }
}

/// A container that shares another's uts namespace may not rename that one.
pub(crate) fn keep_shared_names(
    spec: &mut Spec,
    linux: &Linux,
    facts: &Facts<'_>,
    changes: &mut Changes,
) {
    let listed = linux.namespaces().iter().flatten();
    let mut joined = listed
        .filter(|it| it.typ() == Type::Uts)
        .flat_map(LinuxNamespace::path);
    if !joined.any(|path| facts.probe.namespace_owner(path) == NamespaceOwner::Agentrt) {
        return;
    }
    let reason = "the name is that of the container whose uts namespace this one shares";
    if spec
        .hostname()
        .as_ref()
        .is_some_and(|name| !name.is_empty())
    {
        let shared = Some(facts.hostname.clone());
        spec.set_hostname(changes.set("hostname", spec.hostname(), shared, reason));
    }
    spec.set_domainname(changes.set("domainname", spec.domainname(), None, reason));
}
