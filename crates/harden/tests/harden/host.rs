//! A made-up host, and the promises that every hardened spec must keep on it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use agentrt_harden::{
    Engine, Error, Facts, HardenedSpec, IdMap, Mapping, MountKind, NamespaceOwner, Probe, Source,
    SourceKind, harden, is_system_directory,
};
use agentrt_policy::Profile;
use serde_json::{Value, json};

pub const SEALED_PID: &str = "/proc/7/";

pub struct Host {
    pub profile: Profile,
    pub engine: Engine,
    pub rootless: bool,
    pub joined_ids: Option<IdMap>,
    pub has_cgroup_v2: bool,
    pub has_selinux: bool,
    pub id: String,
    pub pod: Option<String>,
    /// The image's symlinks.
    pub links: BTreeMap<PathBuf, PathBuf>,
    pub secret_files: BTreeMap<String, String>,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            profile: Profile::builtin("default").unwrap(),
            engine: Engine::Docker,
            rootless: false,
            joined_ids: None,
            has_cgroup_v2: false,
            has_selinux: false,
            id: "c".repeat(64),
            pod: None,
            links: BTreeMap::new(),
            secret_files: BTreeMap::new(),
        }
    }
}

/// What a path is follows from its name.
impl Probe for Host {
    fn image_owner(&self, _: &Path) -> Option<u32> {
        None
    }

    fn source(&self, path: &Path) -> Result<Source, String> {
        let text = path.to_str().unwrap();
        let name = text.rsplit('/').next().unwrap();
        let kind = match name {
            "missing" => return Err("nothing is there".into()),
            _ if name.ends_with(".sock") => SourceKind::Socket,
            "fifo" => SourceKind::Fifo,
            _ if text.starts_with("/dev/") && !["shm", "mqueue"].contains(&name) => {
                SourceKind::Device
            }
            "hosts" | "etc-hosts" | "hostname" | "docker-init" | "catatonit" => SourceKind::File,
            _ if name.rfind('.').is_some_and(|at| at > 0) || name == ".containerenv" => {
                SourceKind::File
            }
            _ => SourceKind::Directory,
        };
        let origin = text.strip_prefix("/disguised").unwrap_or(text).into();
        Ok(Source {
            path: path.into(),
            origin,
            kind,
        })
    }

    fn image_directory(&self, path: &Path) -> Option<PathBuf> {
        let follow = |(link, target): (&PathBuf, &PathBuf)| {
            Some(target.iter().chain(path.strip_prefix(link).ok()?).collect())
        };
        self.links.iter().find_map(follow).or(Some(path.into()))
    }

    fn image_file(&self, path: &Path) -> Option<String> {
        Some(match path.to_str()? {
            "/etc/passwd" => "root:x:0:0:root:/root:/bin/bash\nnode:x:1000:1000::/home/node:/bin/sh\nbin:x:2:2::/bin:/sbin/nologin\n".into(),
            _ => "root:x:0:\nnode:x:1000:\n".into(),
        })
    }

    fn image_file_path(&self, path: &Path) -> Option<PathBuf> {
        (path == Path::new("/etc/ssl/certs/ca-certificates.crt")).then(|| path.into())
    }

    fn image_entries(&self, _: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    fn holds_a_token(&self, path: &Path) -> bool {
        path.to_str().unwrap().contains("token")
    }

    fn namespace_owner(&self, path: &Path) -> NamespaceOwner {
        match path.to_str().unwrap() {
            path if path.starts_with("/proc/1/") => NamespaceOwner::Host,
            path if path.starts_with("/proc/9/") => NamespaceOwner::Other,
            _ => NamespaceOwner::Agentrt,
        }
    }
}

impl Host {
    pub fn harden(&self, spec: &Value) -> Result<HardenedSpec, Error> {
        let all = || Mapping(vec![(0, 0, 1), (1, 1, 65536)]);
        let facts = Facts {
            unspelt_variables: &[],
            kept_home: None,
            id: &self.id,
            engine: self.engine,
            pod: self.pod.as_deref(),
            hostname: "host".into(),
            rootless: self.rootless.then(|| IdMap {
                uids: all(),
                gids: all(),
            }),
            joined_ids: self.joined_ids.clone(),
            has_cgroup_v2: self.has_cgroup_v2,
            has_selinux: self.has_selinux,
            rootfs: "/engine/rootfs".into(),
            own_dir: "/run/agentrt/c/files".into(),
            private: vec!["/var/lib/agentrt".into(), "/etc/agentrt".into()],
            secret_files: self.secret_files.clone(),
            salt: "salt".into(),
            probe: self,
        };
        harden(
            serde_json::from_value(spec.clone()).unwrap(),
            &self.profile,
            &facts,
        )
    }

    /// The hardened spec, which has been seen to keep the promises and to be a fixed point.
    pub fn checked(&self, spec: &Value) -> Result<Value, Error> {
        let hardened = self.harden(spec)?;
        let result = json!(hardened.spec());
        self.assert_process(&result["process"]);
        self.assert_mounts(&hardened);
        assert_linux(&result);
        let again = self.harden(&result).unwrap();
        assert_eq!(again.process().changes(), []);
        assert_eq!(again.spec(), hardened.spec());
        Ok(result)
    }

    pub fn assert_process(&self, process: &Value) {
        let user = &process["user"];
        let groups = user["additionalGids"].as_array().unwrap();
        assert!(
            !groups.is_empty(),
            "an empty list keeps the runtime's groups"
        );
        for id in groups.iter().chain([&user["uid"], &user["gid"]]) {
            assert!(*id != 0 && *id != u32::MAX, "{user}");
        }
        let none = json!({"bounding": [], "effective": [], "permitted": [], "inheritable": [], "ambient": []});
        assert_eq!(process["capabilities"], none);
        assert_eq!(process["noNewPrivileges"], true);
        assert!(!process.to_string().contains("hunter2"), "{process}");
        assert!(variable(process, "HOME").unwrap().len() > 1);
        assert_eq!(
            variable(process, "HTTPS_PROXY"),
            Some("http://127.0.0.53:65053")
        );
    }

    fn assert_mounts(&self, hardened: &HardenedSpec) {
        let through = |source: &PathBuf| {
            self.profile
                .filesystem
                .write_through
                .iter()
                .any(|it| source.starts_with(it.to_string()))
        };
        let mounts = &hardened.mounts().mounts;
        for (index, mount) in mounts.iter().enumerate() {
            assert!(
                mounts[..index]
                    .iter()
                    .all(|earlier| !earlier.destination.starts_with(&mount.destination))
            );
            let source = match &mount.kind {
                MountKind::Writable => {
                    assert!(
                        !is_system_directory(&mount.destination)
                            || self.profile.process.pretend_root.is_some()
                    );
                    continue;
                }
                MountKind::WriteThrough { source, .. } => {
                    Some(source).filter(|it| through(it)).unwrap()
                }
                MountKind::Plain { source, .. }
                    if source.iter().any(|it| it.len() == 64 || it == "pods") =>
                {
                    continue;
                }
                MountKind::Plain { source, writable } => {
                    Some(source).filter(|it| !writable || through(it)).unwrap()
                }
                MountKind::ReadOnly { source, .. }
                | MountKind::Workspace { source, .. }
                | MountKind::ReadOnlyFile { source, .. }
                | MountKind::Private { source } => source,
                _ => continue,
            };
            let Source { origin, kind, .. } = self.source(source).unwrap();
            assert!(
                matches!(kind, SourceKind::File | SourceKind::Directory),
                "{mount:?}"
            );
            let doors = [
                "/proc",
                "/sys",
                "/dev",
                "/run",
                "/root/.ssh",
                "/var/lib/agentrt",
            ];
            assert!(
                origin != Path::new("/") && !doors.iter().any(|it| origin.starts_with(it)),
                "{mount:?}"
            );
        }
    }
}

fn assert_linux(spec: &Value) {
    let linux = &spec["linux"];
    assert_eq!(spec["root"]["readonly"], true);
    for kind in ["mount", "pid", "ipc", "uts", "cgroup", "network"] {
        let namespace = linux["namespaces"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["type"] == kind)
            .unwrap();
        let path = namespace["path"].as_str().unwrap_or("");
        assert!(
            !path.starts_with("/proc/1/") && (kind == "network" || !path.starts_with("/proc/9/")),
            "{namespace}"
        );
    }
    assert_eq!(linux["devices"], Value::Null);
    assert_eq!(
        linux["resources"]["devices"],
        json!([{"allow": false, "access": "rwm"}])
    );
    assert!(linux["resources"]["memory"]["limit"].as_i64() > Some(0));
    assert!(linux["resources"]["pids"]["limit"].as_i64() > Some(0));
    assert!(
        linux["maskedPaths"]
            .as_array()
            .unwrap()
            .contains(&json!("/proc/kcore"))
    );
    assert!(
        linux["readonlyPaths"]
            .as_array()
            .unwrap()
            .contains(&json!("/proc/sys"))
    );
    assert!(
        spec["hooks"]["startContainer"]
            .as_array()
            .is_none_or(Vec::is_empty)
    );
    assert_eq!(linux["seccomp"]["defaultAction"], "SCMP_ACT_ERRNO");
    for call in [
        "mount",
        "setns",
        "bpf",
        "keyctl",
        "io_uring_setup",
        "open_by_handle_at",
        "clone3",
    ] {
        assert_eq!(allowances(spec, call), [Value::Null; 0], "{call}");
    }
}

/// The conditions of each rule that allows `call`.
pub fn allowances(spec: &Value, call: &str) -> Vec<Value> {
    let allows = rules(spec, call).filter(|rule| rule["action"] == "SCMP_ACT_ALLOW");
    allows.map(|rule| rule["args"].clone()).collect()
}

pub fn rules<'a>(spec: &'a Value, call: &'a str) -> impl Iterator<Item = &'a Value> {
    let all = spec["linux"]["seccomp"]["syscalls"]
        .as_array()
        .unwrap()
        .iter();
    all.filter(move |rule| {
        rule["names"]
            .as_array()
            .unwrap()
            .iter()
            .any(|name| name == call)
    })
}

pub fn variable<'a>(process: &'a Value, name: &str) -> Option<&'a str> {
    let mut all = process["env"].as_array()?.iter();
    all.find_map(|entry| entry.as_str()?.strip_prefix(name)?.strip_prefix('='))
}

/// A small spec, with each pointer of `edits` set to its value.
pub fn spec(edits: &[(&str, Value)]) -> Value {
    let mut spec = json!({
        "ociVersion": "1.2.1",
        "root": {"path": "rootfs"},
        "process": {"user": {"uid": 0, "gid": 0}, "args": ["sh"], "cwd": "/"},
        "linux": {"namespaces": [{"type": "network"}]},
    });
    for (pointer, value) in edits {
        *pointer
            .split('/')
            .skip(1)
            .fold(&mut spec, |value, key| &mut value[key]) = value.clone();
    }
    spec
}

pub fn bind(source: &str, destination: &str) -> Value {
    json!({"type": "bind", "source": source, "destination": destination, "options": ["rbind"]})
}
