//! Every namespace is the container's own, or another sealed container's.

use std::path::PathBuf;

use agentrt_policy::Profile;
use oci_spec::runtime::{Linux, LinuxNamespace, LinuxNamespaceType as Type};

use crate::change::Changes;
use crate::error::{Error, refuse};
use crate::facts::{Engine, Facts, NamespaceOwner};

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
