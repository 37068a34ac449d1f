//! From a bundle and the flags to a hardened spec. Nothing is changed on the host.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use agentrt_backend::{Backend, JoinedNamespace, Wall};
use agentrt_harden::{Engine, Facts, HardenedSpec, NamespaceOwner, harden};
use agentrt_linux::{Root, cgroup, neutral, selinux};
use agentrt_policy::{Isolation, Profile, Request};
use agentrt_protocol::{Event, Verdict};
use oci_spec::runtime::LinuxNamespaceType as Type;
use tracing::debug;

use crate::bundle::Bundle;
use crate::error::{Error, Result};
use crate::host;
use crate::host::caller::Caller;
use crate::host::namespaces::{self, Named};
use crate::host::probe::HostProbe;
use crate::state::StateDir;

/// The global flags, with their defaults filled in. The directories are absolute.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Where the containers' states are.
    pub root: PathBuf,
    pub config_dir: PathBuf,
    pub data_dir: PathBuf,
    pub profile: Option<String>,
    pub allow: Vec<String>,
    pub end_to_end: Vec<String>,
    pub timeout: Option<String>,
    pub isolation: Option<Isolation>,
    /// Whether any of agentrt's own flags was given.
    pub has_flags: bool,
    pub systemd_cgroup: bool,
}

impl Settings {
    /// The profile of a container with these `annotations`.
    pub fn profile(
        &self,
        engine: Engine,
        annotations: &BTreeMap<String, String>,
    ) -> std::result::Result<Profile, agentrt_policy::Error> {
        agentrt_policy::resolve(&Request {
            config_dir: &self.config_dir,
            profile: self.profile.as_deref(),
            fallback: if matches!(engine, Engine::Kubernetes { .. }) {
                "kubernetes"
            } else {
                "default"
            },
            allow: &self.allow,
            end_to_end: &self.end_to_end,
            timeout: self.timeout.as_deref(),
            isolation: self.isolation,
            annotations,
            // Older versions copy annotations from the image.
            annotations_may_widen: engine != Engine::Podman,
        })
    }
}

pub(crate) struct Prepared {
    pub caller: Caller,
    pub profile: Profile,
    pub hardened: HardenedSpec,
    pub rootless: bool,
    /// Canonical.
    pub rootfs: PathBuf,
    /// Where the image's files are read.
    pub files: Option<Root>,
    pub namespaces: Vec<Named>,
    /// Whether the container, or each member of the pod whose pause container it is, has a kernel to itself.
    pub has_own_kernel: bool,
}

impl Prepared {
    pub fn backend(&self) -> &'static dyn Backend {
        agentrt_backend::chosen(self.profile.isolation)
    }

    /// The first process's command, as the user gave it.
    pub fn command(&self) -> &[String] {
        let arguments = self
            .hardened
            .process()
            .process()
            .args()
            .as_deref()
            .unwrap_or_default();
        arguments
            .get(self.caller.wrapper.len()..)
            .unwrap_or_default()
    }

    /// A record for each port that the engine publishes in vain.
    pub fn closed_ports(&self) -> impl Iterator<Item = Event> {
        let published = self.caller.published_ports.iter();
        let closed = published.filter(|port| !self.profile.network.ports.contains(port));
        closed.map(|port| Event::Rewrite {
            verdict: Some(Verdict::Deny),
            path: format!("ports[port {port}]"),
            from: "published".into(),
            to: "closed".into(),
            reason: format!(
                "connections to it are reset; list it in network.ports, or pass the annotation agentrt/ports={port}"
            ),
        })
    }

    /// The namespaces that this container shares: other agentrt containers', and the user namespace, if
    /// hardening has left that.
    pub fn joined_namespaces(&self) -> Vec<JoinedNamespace<'_>> {
        let joins_user = namespaces::listed(self.hardened.spec())
            .any(|(kind, path)| kind == Type::User && path.is_some());
        let shared = self.namespaces.iter().filter(|it| match it.kind {
            Type::User => joins_user,
            _ => it.owner == NamespaceOwner::Agentrt,
        });
        shared
            .map(|it| JoinedNamespace {
                kind: it.kind,
                file: it.file.as_fd(),
            })
            .collect()
    }
}

/// What `create` would make of `bundle`, and the backend that would run it.
pub fn explain(
    bundle: &Bundle,
    settings: &Settings,
) -> Result<(HardenedSpec, &'static dyn Backend)> {
    let id = bundle.dir.file_name().unwrap_or_default().to_string_lossy();
    let own_dir = StateDir::at(&settings.root, "ID")?.own_dir();
    let subject = Subject {
        id: &id,
        own_dir,
        salt: crate::random_hex::<16>()?,
        lenient: true,
    };
    let prepared = prepare(bundle, Caller::of(bundle), subject, settings)?;
    let backend = prepared.backend();
    Ok((prepared.hardened, backend))
}

pub(crate) struct Subject<'a> {
    pub id: &'a str,
    pub own_dir: PathBuf,
    pub salt: String,
    /// Whether paths that are missing here are passed over.
    pub lenient: bool,
}

pub(crate) fn prepare(
    bundle: &Bundle,
    caller: Caller,
    subject: Subject<'_>,
    settings: &Settings,
) -> Result<Prepared> {
    let Subject {
        id,
        own_dir,
        salt,
        lenient,
    } = subject;
    let spec = &bundle.spec;
    let mut profile = match &caller.layout {
        Some(layout) => layout.profile.clone(),
        None => settings.profile(caller.engine, &bundle.annotations())?,
    };
    let has_own_kernel = agentrt_backend::chosen(profile.isolation).gives(Wall::OwnKernel);
    // A pod's pause container runs the node's own program, and only holds the network. It needs no machine.
    // Podman's is known only by its name and its command, which is too little to give up a wall for.
    if caller.engine == (Engine::Kubernetes { pause: true }) && profile.isolation == Isolation::Vm {
        profile.isolation = Isolation::Native;
    }
    debug!(engine = %caller.engine, profile = profile.name, "chose the profile");

    let named = bundle.dir.join(
        spec.root()
            .as_ref()
            .map_or(Path::new("."), |root| root.path()),
    );
    let rootfs = fs::canonicalize(&named).unwrap_or(named);
    let unusable = |cause: String| {
        Error::cannot(
            format_args!("use {} as the rootfs", rootfs.display()),
            cause,
        )
    };
    let image = match Root::open(&rootfs) {
        Ok(_) if rootfs == Path::new("/") => {
            return Err(unusable(
                "it is the host's own; `agentrt sandbox` runs without an image".into(),
            ));
        }
        Err(error) if !lenient => return Err(unusable(neutral(&error))),
        opened => opened.ok(),
    };
    let hosts_root = match caller.engine {
        Engine::Sandbox => Root::open("/").ok(),
        _ => None,
    };
    let namespaces = namespaces::open(spec, &settings.root, lenient)?;
    let files = hosts_root.as_ref().or(image.as_ref());
    let probe = HostProbe {
        bundle: &bundle.dir,
        image: image.as_ref(),
        files,
        namespaces: &namespaces,
        lenient,
    };

    let secret_paths = profile
        .secrets
        .iter()
        .filter_map(|secret| secret.from_file.as_ref());
    let private = [&settings.root, &settings.config_dir, &settings.data_dir]
        .into_iter()
        .chain(secret_paths);
    let facts = Facts {
        id,
        engine: caller.engine,
        pod: caller.pod.as_deref(),
        hostname: namespaces::hostname(&namespaces),
        rootless: host::rootless(),
        joined_ids: namespaces::joined_ids(&namespaces)?,
        has_cgroup_v2: cgroup::is_unified(),
        // The bundle may come from a host that has.
        has_selinux: lenient || selinux::is_enabled(),
        rootfs: rootfs.clone(),
        own_dir,
        private: private
            .filter_map(|path| fs::canonicalize(path).ok())
            .collect(),
        kept_home: caller.kept_home().map(|home| home.files.as_path()),
        secret_files: read_secrets(&profile)?,
        unspelt_variables: &caller.unspelt_variables,
        salt,
        probe: &probe,
    };
    let hardened = harden(spec.clone(), &profile, &facts)?;
    let rootless = facts.rootless.is_some();
    debug!(
        rootless,
        rewrites = hardened.process().changes().len(),
        "hardened the spec"
    );
    Ok(Prepared {
        caller,
        profile,
        hardened,
        rootless,
        rootfs,
        files: hosts_root.or(image),
        namespaces,
        has_own_kernel,
    })
}

fn read_secrets(profile: &Profile) -> Result<BTreeMap<String, String>> {
    let mut values = BTreeMap::new();
    for secret in &profile.secrets {
        let Some(path) = &secret.from_file else {
            continue;
        };
        let failed = |why: &str| {
            Error::cannot(
                format_args!("read the secret {} from {}", secret.env, path.display()),
                format_args!("{why}; put the value there on one line, or correct from_file"),
            )
        };
        let text = fs::read_to_string(path).map_err(|error| failed(&neutral(&error)))?;
        match text.trim_start_matches('\u{feff}').trim() {
            "" => return Err(failed("it is empty")),
            value if value.contains(char::is_control) => {
                return Err(failed("it has several lines"));
            }
            value => values.insert(secret.env.clone(), value.into()),
        };
    }
    Ok(values)
}
