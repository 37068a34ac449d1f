//! Whatever `config.json` or an exec's process file says, hardening refuses it or keeps the promises that a spec can show.

#![no_main]

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use agentrt_harden::{
    Engine, Facts, MountKind, NamespaceOwner, Probe, Source, SourceKind, harden, harden_exec,
};
use agentrt_policy::Profile;
use oci_spec::runtime::{Process, Spec};

static PROFILE: LazyLock<Profile> = LazyLock::new(|| Profile::builtin("default").unwrap());

/// A host on which every path exists, and an image with no symlinks.
struct Imagined;

impl Probe for Imagined {
    fn image_owner(&self, _: &Path) -> Option<u32> {
        Some(1000)
    }

    fn source(&self, path: &Path) -> Result<Source, String> {
        let path = canonical(path);
        let kind = match path.extension().and_then(|extension| extension.to_str()) {
            Some("sock") => SourceKind::Socket,
            Some(_) => SourceKind::File,
            None => SourceKind::Directory,
        };
        let origin = path.clone();
        Ok(Source { path, origin, kind })
    }

    fn image_directory(&self, path: &Path) -> Option<PathBuf> {
        Some(canonical(path))
    }

    fn image_file(&self, _: &Path) -> Option<String> {
        None
    }

    fn image_file_path(&self, _: &Path) -> Option<PathBuf> {
        None
    }

    fn image_entries(&self, _: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    fn holds_a_token(&self, _: &Path) -> bool {
        false
    }

    fn namespace_owner(&self, _: &Path) -> NamespaceOwner {
        NamespaceOwner::Other
    }
}

fn canonical(path: &Path) -> PathBuf {
    path.iter().fold("/".into(), |mut so_far, name| {
        if name == ".." {
            so_far.pop();
        } else if name != "." {
            so_far.push(name);
        }
        so_far
    })
}

fn assert_unprivileged(process: &Process) {
    let user = process.user();
    let ids = user.additional_gids().iter().flatten().copied();
    assert!((ids.chain([user.uid(), user.gid()])).all(|id| id != 0 && id != u32::MAX));
    assert_eq!(process.no_new_privileges(), Some(true));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let facts = Facts {
        joined_ids: None,
        has_cgroup_v2: true,
        has_selinux: true,
        unspelt_variables: &[],
        kept_home: None,
        id: "fuzz",
        engine: Engine::Docker,
        pod: None,
        hostname: "host".into(),
        rootless: None,
        rootfs: "/image".into(),
        own_dir: "/state/fuzz".into(),
        private: vec!["/state".into()],
        secret_files: Default::default(),
        salt: "salt".into(),
        probe: &Imagined,
    };
    if let Ok(process) = serde_json::from_slice::<Process>(bytes) {
        let container = harden(Spec::default(), &PROFILE, &facts).unwrap();
        harden_exec(process, container.context())
            .iter()
            .for_each(|exec| assert_unprivileged(exec.process()));
    }
    let spec = serde_json::from_slice::<Spec>(bytes).ok();
    let Some(hardened) = spec.and_then(|spec| harden(spec, &PROFILE, &facts).ok()) else {
        return;
    };
    let spec = hardened.spec();
    assert_unprivileged(hardened.process().process());
    assert_eq!(spec.root().as_ref().unwrap().readonly(), Some(true));
    assert!(spec.linux().as_ref().unwrap().seccomp().is_some());
    for mount in &hardened.mounts().mounts {
        let (source, is_written) = match &mount.kind {
            MountKind::Plain { source, writable } => (source, *writable),
            MountKind::WriteThrough { source, .. } => (source, true),
            MountKind::ReadOnly { source, .. }
            | MountKind::ReadOnlyFile { source, .. }
            | MountKind::Workspace { source, .. } => (source, false),
            _ => continue,
        };
        assert!(
            source != Path::new("/") && !source.ends_with("docker.sock"),
            "{mount:?}"
        );
        assert!(!is_written || source.ends_with("shm"), "{mount:?}");
    }
});
