//! A bundle that is driven with the runtime's own verbs, and no engine.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{Cmd, Output, Scratch, eventually, sh, unique};

/// BusyBox with the config of `runc spec`, and a state directory of its own. Its container is
/// deleted when it is dropped.
pub struct Bundle {
    pub id: String,
    pub directory: Scratch,
    /// Written to `config.json` by [`run`](Self::run) and [`create`](Self::create).
    pub config: Value,
    runtime: &'static str,
}

impl Bundle {
    /// Its command is `script`, under `sh`.
    pub fn new(script: &str) -> Self {
        let (id, directory) = (unique("bundle"), Scratch::new());
        sh("cp -a /opt/lab/busybox/root rootfs && runc spec")
            .dir(&directory)
            .ok();
        let mut config: Value = serde_json::from_str(&directory.read("config.json")).unwrap();
        config["process"]["terminal"] = json!(false);
        config["process"]["args"] = json!(["sh", "-c", script]);
        config["linux"]["cgroupsPath"] = json!(format!("/{id}"));
        let bundle = Self {
            id,
            directory,
            config,
            runtime: "agentrt",
        };
        bundle.save();
        bundle
    }

    /// One whose command waits, already started.
    #[track_caller]
    pub fn running() -> Self {
        let bundle = Self::new("exec sleep 3600");
        bundle.start();
        bundle
    }

    /// From now on, runc is the runtime.
    pub fn control(self) -> Self {
        self.under("runc")
    }

    pub fn under(mut self, runtime: &'static str) -> Self {
        self.runtime = runtime;
        self
    }

    pub fn save(&self) {
        self.directory.write("config.json", self.config.to_string());
    }

    /// Appends to the array at a JSON pointer of the config.
    pub fn push(&mut self, pointer: &str, element: Value) {
        let array = self
            .config
            .pointer_mut(pointer)
            .and_then(Value::as_array_mut);
        array.expect(pointer).push(element);
    }

    /// The runtime's `--root`.
    pub fn root(&self) -> PathBuf {
        self.directory.join("state")
    }

    /// The runtime, in the bundle's directory.
    pub fn runtime(&self, args: &[&str]) -> Cmd {
        Cmd::new(self.runtime)
            .arg("--root")
            .arg(self.root())
            .args(args)
            .dir(&self.directory)
    }

    /// `RUNTIME VERB... ID`
    pub fn verb(&self, verb: &[&str]) -> Cmd {
        self.runtime(verb).arg(&self.id)
    }

    /// A shell script in the bundle's directory, in which `$RUNTIME` and `$ID` are set.
    pub fn script(&self, script: &str) -> Cmd {
        let runtime = format!("{} --root {}", self.runtime, self.root().display());
        sh(script)
            .env("RUNTIME", runtime)
            .env("ID", &self.id)
            .dir(&self.directory)
    }

    pub fn run(&self) -> Output {
        self.save();
        self.verb(&["run"]).run()
    }

    /// The container keeps the streams of `create`, so they go to the file `output`.
    pub fn create(&self) -> Output {
        self.save();
        self.script(
            "$RUNTIME create --pid-file pid $ID </dev/null >output 2>&1 || { cat output; exit 1; }",
        )
        .run()
    }

    /// Creates and starts.
    #[track_caller]
    pub fn start(&self) {
        self.create().ok();
        self.verb(&["start"]).ok();
    }

    pub fn exec(&self, script: &str) -> Output {
        self.verb(&["exec"]).args(["sh", "-c", script]).run()
    }

    #[track_caller]
    pub fn status(&self) -> String {
        self.verb(&["state"]).run().json()["status"]
            .as_str()
            .unwrap()
            .into()
    }

    #[track_caller]
    pub fn await_stop(&self) {
        eventually("it has stopped", || self.status() == "stopped");
    }

    /// Its first process, as the machine numbers it.
    pub fn pid(&self) -> u32 {
        self.directory.read("pid").parse().unwrap()
    }

    /// Waits until no process, cgroup or state of it is left.
    #[track_caller]
    pub fn leaves_nothing(&self) {
        assert!(
            !fs::exists(self.root().join(&self.id)).unwrap(),
            "its state is left"
        );
        let cgroups = self
            .script("ls -d /sys/fs/cgroup/*/$ID /sys/fs/cgroup/$ID")
            .run();
        assert_eq!(cgroups.stdout, "");
        eventually("its helpers have gone", || {
            Cmd::new("pgrep").args(["-f", &self.id]).run().status == 1
        });
    }
}

impl Drop for Bundle {
    fn drop(&mut self) {
        self.verb(&["delete", "--force"]).attempt();
    }
}
