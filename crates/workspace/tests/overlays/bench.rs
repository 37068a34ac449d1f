//! A host directory, a store, and a place to mount the workspace on.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use agentrt_policy::credential::Detector;
use agentrt_stage::host::{Staged, copy_on_write};
use agentrt_sys::namespace::{UnshareFlags, unshare};
use agentrt_workspace::lower::Staging;
use agentrt_workspace::{
    Changes, Error, Layer, Parser, Patch, Report, Request, Undone, apply, discard, holds_changes,
    undo,
};
use rustix::fs::CWD;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, UnmountFlags, mount, mount_bind,
    mount_change, move_mount, unmount,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

pub const AGENT: u32 = 65532;
pub const REPOSITORY: &str = "git init -q -b main; mkdir -p src/deep; echo one >src/a
    echo two >src/deep/b; echo shape >.env.example; git add -A; git commit -qm first";
/// A plain `apply` of the session `S`.
pub const ALL: Request = Request {
    session: "S",
    paths: &[],
    include_held: false,
    ignored: false,
    both: false,
    branch: None,
};
/// The value of a bound secret, and its placeholder.
pub const BOUND: (&str, &str) = ("bound-value-1", "agentrt-placeholder-1");
const HIDE: [&str; 6] = [".env", ".env.*", ".ssh", ".aws", ".config/gh", "*.key"];

/// Scripts find the host directory at `$HOST`, and start in the directory that they act on.
pub struct Bench {
    top: TempDir,
    /// Which of several sessions on the one host directory is meant.
    pub session_name: &'static str,
    pub hide: Vec<String>,
    pub mount_points: Vec<(PathBuf, bool)>,
}

impl Bench {
    /// `setup` runs as root in the empty host directory.
    pub fn new(setup: &str) -> Self {
        Self::on(tmpfs, setup)
    }

    /// For what tmpfs lacks on older kernels: idmaps, and `user.` attributes.
    pub fn on_disk(setup: &str) -> Self {
        Self::on(|top| mount_bind(top, top).unwrap(), setup)
    }

    fn on(mount: impl FnOnce(&Path), setup: &str) -> Self {
        unshare(UnshareFlags::NEWNS).expect("these tests need root");
        mount_change(
            "/",
            MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
        )
        .unwrap();
        let top = TempDir::new_in("/var/tmp").unwrap();
        fs::set_permissions(&top, fs::Permissions::from_mode(0o755)).unwrap();
        mount(top.path());
        let bench = Self {
            top,
            session_name: "workspace",
            hide: HIDE.map(String::from).into(),
            mount_points: Vec::new(),
        };
        for dir in ["host", "inside", "scratch", "data"] {
            fs::create_dir(bench.path(dir)).unwrap();
        }
        bench.host(setup);
        bench
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.top.path().join(name)
    }

    pub fn store(&self) -> PathBuf {
        self.path("data").join(self.session_name)
    }

    /// Stages a mount and attaches it at `inside`. The result's descriptor is closed.
    pub fn mount(
        &self,
        stage: impl FnOnce(&Path, &Staging) -> agentrt_stage::Result<Staged>,
    ) -> Mounted {
        let scratch = self.path("scratch");
        tmpfs(&scratch);
        let staging = Staging {
            appearance: Default::default(),
            scratch: &scratch,
            rootless: false,
            owner: (AGENT, AGENT),
            user: (AGENT, AGENT),
            hide: &self.hide,
            detector: Some(&Detector::new([BOUND])),
            contents: agentrt_workspace::lower::Contents::Anything,
            mount_points: &self.mount_points,
        };
        let staged = stage(&self.path("host"), &staging).unwrap_or_else(|error| panic!("{error}"));
        let at = self.path("inside");
        move_mount(
            &staged.mount,
            "",
            CWD,
            &at,
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
        )
        .unwrap();
        unmount(&scratch, UnmountFlags::DETACH).unwrap();
        Mounted {
            at,
            hidden: (staged.findings.withheld.iter())
                .map(|(path, _)| path.display().to_string())
                .collect(),
            notes: staged.findings.notes.join("\n"),
        }
    }

    pub fn start(&self) -> Mounted {
        self.mount(|host, staging| copy_on_write(host, "/work".as_ref(), &self.store(), staging))
    }

    /// One start of a container, in which `script` must succeed.
    #[track_caller]
    pub fn session(&self, script: &str) -> String {
        let _mounted = self.start();
        self.agent(script)
    }

    #[track_caller]
    pub fn agent(&self, script: &str) -> String {
        succeeded(self.try_agent(script))
    }

    pub fn try_agent(&self, script: &str) -> Output {
        let mut shell = self.shell("inside", script);
        shell.uid(AGENT).gid(AGENT).output().unwrap()
    }

    #[track_caller]
    pub fn host(&self, script: &str) -> String {
        self.root_in("host", script)
    }

    #[track_caller]
    pub fn root_in(&self, dir: &str, script: &str) -> String {
        let mut shell = self.shell(dir, script);
        // Root works in other users' repositories here. The agent must not need this.
        shell.env("GIT_CONFIG_PARAMETERS", "'safe.directory=*'");
        succeeded(shell.output().unwrap())
    }

    pub fn shell(&self, dir: &str, script: &str) -> Command {
        let mut shell = Command::new("bash");
        (shell.args(["-ec", &format!("umask 022\n{script}")]))
            .current_dir(self.path(dir))
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/usr/sbin:/bin")
            .env("HOST", self.path("host"));
        for role in ["AUTHOR", "COMMITTER"] {
            shell.env(format!("GIT_{role}_NAME"), "Test");
            shell.env(format!("GIT_{role}_EMAIL"), "test@example.test");
        }
        shell
    }

    pub fn layer(&self) -> Layer {
        Layer::all(&self.store()).unwrap().pop().unwrap()
    }

    pub fn review<T: Serialize + DeserializeOwned>(
        &self,
        read: impl FnOnce(&Changes) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.layer().review(Parser::InProcess, read)
    }

    /// What `diff` says that `apply` would do.
    #[track_caller]
    pub fn foretold(&self) -> Report {
        self.review(|changes| changes.foretell(ALL)).unwrap()
    }

    pub fn holds_changes(&self) -> bool {
        holds_changes(&self.store(), Parser::InProcess)
    }

    pub fn request(&self, request: Request) -> Result<Report, Error> {
        apply(&self.layer(), request, Parser::InProcess, &mut |_, _| {})
    }

    pub fn try_apply(&self, paths: &[&str], include_held: bool) -> Result<Report, Error> {
        let paths: Vec<_> = paths.iter().map(PathBuf::from).collect();
        self.request(Request {
            paths: &paths,
            include_held,
            ..ALL
        })
    }

    #[track_caller]
    pub fn apply(&self) -> Report {
        self.request(ALL).unwrap()
    }

    #[track_caller]
    pub fn undo(&self) -> Undone {
        undo(&self.layer(), Parser::InProcess).unwrap().unwrap()
    }

    pub fn discard(&self, paths: &[&str]) -> Result<(), Error> {
        let paths: Vec<_> = paths.iter().map(PathBuf::from).collect();
        discard(&self.layer(), &paths, Parser::InProcess)
    }

    /// The patch, and the lines that sum up the rest.
    #[track_caller]
    pub fn patch(&self, options: Patch) -> (Vec<u8>, Vec<String>) {
        let mut patch = Vec::new();
        let rest = self.review(|changes| {
            changes.patch(options, &mut |_, line| {
                patch.extend([line, b"\n"].concat());
                Ok(())
            })
        });
        (patch, rest.unwrap())
    }

    #[track_caller]
    pub fn diff(&self) -> String {
        String::from_utf8_lossy(&self.patch(Patch::default()).0).into()
    }

    /// Writes what `export` would to `data/patch`.
    #[track_caller]
    pub fn save_patch(&self) {
        let export = Patch {
            to_apply: true,
            ..Patch::default()
        };
        fs::write(self.path("data/patch"), self.patch(export).0).unwrap();
    }

    /// The subjects of the commits that the host's HEAD leads to, the latest first.
    #[track_caller]
    pub fn history(&self) -> String {
        self.host("git log --format=%s | xargs")
    }

    /// The host's working tree, refs, stashes and index.
    #[track_caller]
    pub fn repository_state(&self) -> (BTreeMap<PathBuf, String>, String) {
        let mut tree = self.snapshot("host");
        tree.retain(|path, _| !path.starts_with(".git"));
        let gits = "cat .git/HEAD; git for-each-ref; git stash list --format=%H; git ls-files -s";
        (tree, self.host(gits))
    }

    /// Every path under `dir`, with its mode, and its content or target.
    pub fn snapshot(&self, dir: &str) -> BTreeMap<PathBuf, String> {
        let (top, mut all) = (self.path(dir), BTreeMap::new());
        let mut pending = vec![top.clone()];
        while let Some(dir) = pending.pop() {
            for entry in fs::read_dir(dir).unwrap() {
                let path = entry.unwrap().path();
                let metadata = fs::symlink_metadata(&path).unwrap();
                let content = if metadata.is_file() {
                    fs::read(&path).unwrap().escape_ascii().to_string()
                } else {
                    format!("{:?}", fs::read_link(&path).ok())
                };
                let name = path.strip_prefix(&top).unwrap().to_owned();
                all.insert(name, format!("{:o} {content}", metadata.mode()));
                pending.extend(metadata.is_dir().then_some(path));
            }
        }
        all
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        unmount(self.top.path(), UnmountFlags::DETACH).unwrap();
    }
}

/// Unmounts when dropped, as a container does when it ends.
pub struct Mounted {
    at: PathBuf,
    pub hidden: Vec<String>,
    pub notes: String,
}

impl Drop for Mounted {
    fn drop(&mut self) {
        unmount(&self.at, UnmountFlags::DETACH).unwrap();
    }
}

fn tmpfs(at: &Path) {
    mount("tmpfs", at, "tmpfs", MountFlags::empty(), c"mode=755").unwrap();
}

#[track_caller]
fn succeeded(output: Output) -> String {
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{stdout}{stderr}");
    stdout.trim_end().into()
}

pub fn lines(all: &[impl ToString]) -> Vec<String> {
    all.iter().map(ToString::to_string).collect()
}
