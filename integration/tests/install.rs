//! `install` and `uninstall` on scratch files, read back by the engines' own parsers.
//!
//! Engines: docker-20 docker-28

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;

use agentrt_integration::{Cmd, Engine, Output, Scratch, agentrt, checkout, sh};
use serde_json::{Value, json};

struct Config {
    engine: &'static str,
    directory: Scratch,
    path: PathBuf,
}

impl Config {
    fn new(engine: &'static str, text: &str) -> Self {
        let directory = Scratch::new();
        let path = directory.write("config", text);
        Self {
            engine,
            directory,
            path,
        }
    }

    fn run(&self, verb: &str, flags: &[&str]) -> Output {
        agentrt([verb, self.engine, "--file"])
            .arg(&self.path)
            .args(flags)
            .run()
    }

    fn text(&self) -> String {
        self.directory.read("config")
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    fn files(&self) -> usize {
        fs::read_dir(&self.directory).unwrap().count()
    }

    /// The table of runtimes, as the machine's containerd understands the file.
    fn containerd_view(&self) -> Value {
        let dump = Cmd::new("containerd")
            .arg("--config")
            .arg(&self.path)
            .args(["config", "dump"])
            .ok();
        let find = "import sys, tomllib, json\n\
                    plugins = tomllib.load(sys.stdin.buffer)['plugins'].values()\n\
                    print(json.dumps(next(p['containerd'] for p in plugins if 'containerd' in p)))";
        Cmd::new("python3")
            .args(["-c", find])
            .stdin(dump)
            .run()
            .json()
    }
}

const DAEMON_JSON: &str = r#"{
    "runtimes": {
        "other": { "path": "/opt/other" }
    },
    "default-runtime": "other",
    "debug": true
}
"#;

#[test]
fn docker_keeps_the_rest_of_its_file_and_gets_it_back() {
    let config = Config::new("docker", DAEMON_JSON);
    fs::set_permissions(&config.path, fs::Permissions::from_mode(0o640)).unwrap();
    config.directory.chown(7);
    config
        .run("install", &["--dry-run"])
        .exits(0)
        .says("+        \"agentrt\": {");
    assert_eq!((config.text().as_str(), config.files()), (DAEMON_JSON, 1));

    config
        .run("install", &["--allow", "@github"])
        .says("systemctl reload docker")
        .ok();
    assert_eq!(
        config.json()["runtimes"]["agentrt"],
        json!({"path": "/usr/bin/agentrt", "runtimeArgs": ["--allow", "@github"]})
    );
    assert_eq!(config.json()["default-runtime"], "other");
    assert_eq!(
        config.directory.read("config.agentrt-backup-1"),
        DAEMON_JSON
    );
    let metadata = config.path.metadata().unwrap();
    assert_eq!((metadata.uid(), metadata.mode() & 0o777), (7, 0o640));
    config.run("install", &[]).says("needs no change").ok();
    assert_eq!(config.files(), 2);

    config.run("install", &["--default", "--per-profile"]).ok();
    assert_eq!(config.json()["default-runtime"], "agentrt");
    assert_eq!(
        config.json()["runtimes"]["agentrt-strict"]["runtimeArgs"],
        json!(["--profile", "strict"])
    );
    config.run("uninstall", &[]).ok();
    assert_eq!(config.text(), DAEMON_JSON);
    config.run("uninstall", &[]).says("needs no change").ok();
}

#[test]
fn a_file_that_cannot_be_understood_is_left_alone() {
    for (engine, text) in [
        ("docker", "{\"debug\": true,}"),
        ("docker", "// comment\n{}"),
        ("docker", "[]"),
        ("docker", "{\"runtimes\": 1}"),
        ("docker", "{\"runtimes\": {}, \"runtimes\": {}}"),
        ("containerd", "[plugins"),
        ("containerd", "version = 9"),
        ("containerd", "[plugins.cri]\nsandbox_image = 'pause'"),
        ("containerd", "version = 2\nplugins = 1"),
        ("podman", "engine = 1"),
    ] {
        let config = Config::new(engine, text);
        config.run("install", &[]).exits(1).says("left as it is");
        assert_eq!((config.text().as_str(), config.files()), (text, 1));
    }
}

#[test]
fn flags_that_would_not_work_are_refused() {
    for (engine, flags, why) in [
        (
            "docker",
            ["--allow", "*.example.com"],
            "put it in a profile",
        ),
        ("docker", ["--profile", "strcit"], "did you mean"),
        ("containerd", ["--profile", "strict"], "only Docker"),
        ("podman", ["--data-dir", "/srv"], "only Docker"),
    ] {
        let config = Config::new(engine, "");
        config.run("install", &flags).exits(1).says(why);
        assert_eq!(config.text(), "");
    }
    agentrt(["install", "docker"])
        .as_user()
        .run()
        .exits(1)
        .says("run this as root");
}

#[test]
fn a_link_stays_a_link() {
    let mut config = Config::new("docker", "");
    config.path = config.directory.join("link");
    symlink("config", &config.path).unwrap();
    config.run("install", &[]).ok();
    assert!(config.path.is_symlink() && config.json()["runtimes"]["agentrt"].is_object());
}

#[test]
fn containerd_reads_what_is_installed() {
    let own_default =
        sh("containerd config default | sed 's/SystemdCgroup = false/SystemdCgroup = true/'").ok();
    let snippet =
        fs::read_to_string(checkout().join("packaging/engines/containerd-1.toml")).unwrap();
    for text in [
        "",
        "# mine\nversion = 2\n",
        "oom_score = 1\n",
        &own_default,
        &snippet,
    ] {
        let config = Config::new("containerd", text);
        config.run("install", &[]).ok();
        config.run("install", &[]).says("needs no change");
        let view = config.containerd_view();
        let runtime = &view["runtimes"]["agentrt"];
        assert_eq!(
            runtime["options"]["BinaryName"],
            "/usr/bin/agentrt",
            "{}",
            config.text()
        );
        assert_eq!(
            runtime["options"]["SystemdCgroup"],
            text.contains("SystemdCgroup = true")
        );
        assert_eq!(runtime["pod_annotations"], json!(["agentrt/*"]));
        assert!(view["default_runtime_name"] == "runc" && view["runtimes"]["runc"].is_object());
        assert!(text.lines().all(|line| config.text().contains(line)));

        config
            .run("install", &["--default"])
            .says("restart containerd");
        assert_eq!(config.containerd_view()["default_runtime_name"], "agentrt");
        config.run("uninstall", &[]).ok();
        assert!(!config.text().contains("agentrt"), "{}", config.text());
        assert_eq!(config.containerd_view()["default_runtime_name"], "runc");
    }
}

#[test]
fn containerd_gets_a_handler_for_each_isolation() {
    let config = Config::new("containerd", "version = 2\n");
    let programs = Scratch::new();
    let binary = programs.join("agentrt");
    fs::copy("/usr/bin/agentrt", &binary).unwrap();
    let link = |isolation| programs.join(format!("agentrt-{isolation}"));
    for isolation in ["gvisor", "vm"] {
        let flags = [
            "--isolation",
            isolation,
            "--binary",
            binary.to_str().unwrap(),
        ];
        config
            .run("install", &[&flags[..], &["--dry-run"]].concat())
            .ok();
        assert!(!link(isolation).is_symlink());

        config.run("install", &flags).ok();
        config.run("install", &flags).says("needs no change");
        assert_eq!(link(isolation).canonicalize().unwrap(), binary);
    }
    let view = config.containerd_view();
    let program = |handler: &str| view["runtimes"][handler]["options"]["BinaryName"].clone();
    assert_eq!(program("agentrt"), json!(binary));
    assert_eq!(program("agentrt-gvisor"), json!(link("gvisor")));
    assert_eq!(program("agentrt-vm"), json!(link("vm")));

    config.run("uninstall", &[]).says("still need the link");
    assert!(!config.text().contains("agentrt"), "{}", config.text());
}

#[test]
fn containerd_keeps_cri_off_where_it_was() {
    let config = Config::new("containerd", "disabled_plugins = [\"cri\"]\n");
    config.run("install", &[]).exits(0).says("turns off CRI");
    assert!(
        config
            .text()
            .starts_with("disabled_plugins = [\"io.containerd.grpc.v1.cri\"]\nversion = 2\n")
    );
}

#[test]
fn podman_reads_what_is_installed_for_root_and_for_a_user() {
    let callers: [fn(Cmd) -> Cmd; 2] = [|root| root, Cmd::as_user];
    for caller in callers {
        let runtime = |flags: &str| {
            caller(sh(&format!(
                "podman {flags} info --format {{{{.Host.OCIRuntime.Path}}}}"
            )))
            .ok()
        };
        let usual = runtime("");
        caller(agentrt(["install", "podman"])).ok();
        assert_eq!(runtime("--runtime agentrt"), "/usr/bin/agentrt");
        assert_eq!(runtime(""), usual);
        caller(agentrt(["install", "podman", "--default"])).ok();
        assert_eq!(runtime(""), "/usr/bin/agentrt");
        caller(agentrt(["uninstall", "podman"])).ok();
        assert_eq!(runtime(""), usual);
    }
}

#[test]
fn a_binary_that_is_missing_or_that_a_user_can_replace_is_pointed_out() {
    let missing = agentrt(["install", "docker", "--dry-run", "--binary", "/nonesuch"]);
    missing.run().exits(1).says("no program at /nonesuch");

    let (config, home) = (Config::new("docker", "{}"), Scratch::new());
    let binary = home.write("agentrt", "");
    home.chown(1500);
    config
        .run("install", &["--binary", "/usr/bin/agentrt"])
        .exits(0)
        .never_says("another user");
    config
        .run("install", &["--binary", binary.to_str().unwrap()])
        .exits(0)
        .says("another user can change");
}

#[test]
fn uninstall_gives_back_the_same_bytes() {
    let stock = fs::read_to_string("/usr/share/containers/containers.conf").unwrap();
    let with_crun = stock.replace("#runtime = \"crun\"", "runtime = \"crun\" # ours");
    assert_ne!(stock, with_crun);
    let own_default = sh("containerd config default").ok();
    for (engine, text) in [
        ("podman", stock.as_str()),
        ("podman", &with_crun),
        ("podman", "[engine]\r\nevents_logger = 'file'"),
        ("containerd", &own_default),
        ("containerd", "disabled_plugins = [\"cri\"]\n"),
        ("containerd", "\u{feff}# mine\r\nversion = 2\r\n"),
        ("docker", "{}"),
        ("docker", "{\r\n\t\"debug\": true\r\n}"),
        ("docker", "\u{feff}{\"debug\":true}\r\n"),
        ("podman", "# mixed\r\n# ends\n"),
        ("docker", ""),
    ] {
        let config = Config::new(engine, text);
        for flags in [&[][..], &["--default"]] {
            config.run("install", &[]).ok();
            config.run("install", flags).ok();
            config.run("uninstall", &[]).ok();
            assert_eq!(config.text(), text);
        }
    }
    for engine in ["podman", "containerd", "docker"] {
        let config = Config::new(engine, "");
        fs::remove_file(&config.path).unwrap();
        config.run("install", &["--default"]).ok();
        config.run("uninstall", &[]).ok();
        assert!(!config.path.exists(), "{engine}");
    }
}

#[test]
fn uninstall_keeps_what_was_edited_meanwhile() {
    let text = "# above\n[engine]\nruntime = \"crun\" # ours\n# below\n[engine.runtimes]\n";
    let config = Config::new("podman", text);
    config.run("install", &["--default"]).ok();
    config
        .directory
        .write("config", format!("# later\n{}", config.text()));
    config.run("uninstall", &[]).ok();
    assert_eq!(config.text(), format!("# later\n{text}"));

    for (engine, text) in [
        ("podman", "# one\r\n# 1\r\n"),
        (
            "docker",
            "{\"mtu\": 1, \"default-runtime\": \"io.containerd.runc.v2\", \"runtimes\": {}}",
        ),
    ] {
        let config = Config::new(engine, text);
        config.run("install", &["--default"]).ok();
        config
            .directory
            .write("config", config.text().replace(" 1", " 2"));
        config.run("uninstall", &[]).ok();
        assert_eq!(config.text(), text.replace(" 1", " 2"));
    }
}

/// A main file as k3s and RKE2 write it, with a place for a drop-in.
fn with_parent(first_line: &str, drop_ins: &str) -> Config {
    let directory = Scratch::new();
    directory.write(
        "config.toml",
        format!(
            "{first_line}\nversion = 3\nimports = ['{}/{drop_ins}/*.toml']\n\
             [plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc]\n\
             runtime_type = 'io.containerd.runc.v2'\noptions.SystemdCgroup = true\n",
            directory.str()
        ),
    );
    let path = directory.join(drop_ins).join("agentrt.toml");
    Config {
        engine: "containerd",
        directory,
        path,
    }
}

#[test]
fn a_drop_in_takes_its_version_and_cgroup_driver_from_its_parent() {
    for (first_line, drop_ins, restart) in [
        ("", "conf.d", "restart containerd"),
        (
            "# File generated by k3s. DO NOT EDIT.",
            "config-v3.toml.d",
            "restart k3s",
        ),
        (
            "# File generated by rke2. DO NOT EDIT.",
            "config-v3.toml.d",
            "restart rke2-server",
        ),
    ] {
        let mut config = with_parent(first_line, drop_ins);
        config.run("install", &[]).exits(0).says(restart);
        let text = fs::read_to_string(&config.path).unwrap();
        assert!(
            text.starts_with("version = 3\n") && text.contains("SystemdCgroup = true"),
            "{text}"
        );
        let drop_in = std::mem::replace(&mut config.path, config.directory.join("config.toml"));
        // containerd 1 cannot read version 3.
        if matches!(Engine::current(), Engine::Docker { major: 28, .. }) {
            let runtimes = &config.containerd_view()["runtimes"];
            assert_eq!(
                runtimes["agentrt"]["options"]["BinaryName"],
                "/usr/bin/agentrt"
            );
            assert_eq!(runtimes["runc"]["options"]["SystemdCgroup"], true);
        }
        config.path = drop_in;
        config.run("uninstall", &[]).ok();
        assert!(!config.path.exists());
    }
}

#[test]
fn a_drop_in_never_costs_its_parent_its_settings() {
    let mut config = with_parent("", "conf.d");
    let settings =
        "[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.other]\nruntime_type = 'mine'";
    let parent = config.directory.write(
        "config.toml",
        format!(
            "version = 2\nimports = ['{}']\n{settings}",
            config.path.display()
        ),
    );
    let installed = config.run("install", &[]);
    if matches!(Engine::current(), Engine::Docker { major: 20, .. }) {
        installed
            .exits(1)
            .says(&format!("pass --file {}", parent.display()));
    } else {
        config.path = parent;
        let runtimes = &config.containerd_view()["runtimes"];
        assert!(
            runtimes["other"].is_object() && runtimes["agentrt"].is_object(),
            "{runtimes}"
        );
    }
}

#[test]
fn what_k3s_writes_anew_is_left_alone_and_the_right_file_named() {
    let mut config = with_parent("# File generated by k3s. DO NOT EDIT.", "config-v3.toml.d");
    let right = format!("pass --file {}", config.path.display());
    config
        .directory
        .write("config-v3.toml.tmpl", "{{ template \"base\" . }}");
    for name in ["config.toml", "config-v3.toml.tmpl"] {
        config.path = config.directory.join(name);
        config.run("install", &[]).exits(1).says(&right);
    }
    assert_eq!(config.files(), 2);

    config.path = config.directory.write(
        "config.toml",
        "# File generated by k3s. DO NOT EDIT.\nversion = 2\n",
    );
    config.run("install", &[]).exits(1).says("config.toml.tmpl");
}

#[test]
fn a_node_of_rke2_is_found() {
    let node = "/var/lib/rancher/rke2/agent/etc/containerd";
    let script = format!(
        "mount -t tmpfs tmpfs /var/lib && mkdir -p {node} && cd {node} &&
         printf 'version = 3\\nimports = [\"{node}/config-v3.toml.d/*.toml\"]\\n' >config.toml &&
         agentrt install containerd && test -s config-v3.toml.d/agentrt.toml &&
         agentrt uninstall containerd && ! test -e config-v3.toml.d/agentrt.toml &&
         agentrt install containerd && sed -i /imports/d config.toml &&
         agentrt uninstall containerd && ! test -e config-v3.toml.d/agentrt.toml"
    );
    Cmd::new("unshare")
        .args(["--mount", "sh", "-c", &script])
        .run()
        .exits(0)
        .says("restart rke2-agent");
}

#[test]
fn no_backup_lies_where_it_would_be_imported() {
    let config = with_parent("", "conf.d");
    let parent = config.directory.read("config.toml").replace("*.toml", "*");
    config.directory.write("config.toml", parent);
    config.run("install", &[]).ok();
    config.run("install", &["--default"]).ok();
    config.run("uninstall", &[]).ok();
    assert_eq!(
        fs::read_dir(config.directory.join("conf.d"))
            .unwrap()
            .count(),
        0
    );
}
