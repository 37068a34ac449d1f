//! Labels, with Debian's policy enforcing. The promises themselves are in `promises`.
//!
//! Long: it needs a guest.
//! Engines: podman-5@selinux podman-5-rootless@selinux

use agentrt_integration::mock::Site;
use agentrt_integration::{
    BUSYBOX, Cmd, Engine, Profile, Run, Scratch, USER, agentrt, json, sh, unique,
};

const LEVEL: &str = "--security-opt=label=level:s0:c1,c2";
const PROCESS: &str = "system_u:system_r:container_t:s0:c1,c2";
const OWN_LABEL: &str = "tr -d '\\0' </proc/self/attr/current; echo";

fn project() -> Scratch {
    let project = Scratch::new();
    project.write("file", "old");
    project.write(".env", "hunter2");
    project.chown(USER);
    project
}

fn label_of(path: impl AsRef<std::ffi::OsStr>) -> String {
    Cmd::new("stat").args(["-c", "%C"]).arg(path).ok()
}

#[test]
fn the_first_process_and_each_exec_have_the_label() {
    assert_eq!(sh("getenforce").ok(), "Enforcing");
    let container = Run::busybox().flags([LEVEL]).start();
    assert_eq!(container.exec(OWN_LABEL).ok(), PROCESS);
    assert_eq!(
        container.exec("tr -d '\\0' </proc/1/attr/current").ok(),
        PROCESS
    );
    container
        .exec_with(&["-t"], &["sh", "-c", "tty && echo >/dev/tty"])
        .tty()
        .run()
        .exits(0)
        .says("/dev/pts/");
    container
        .log()
        .has(json!({"kind": "exec", "argv": ["sleep", "3600"]}));

    let pid = container.docker(&["inspect", "-f", "{{.State.Pid}}"]).ok();
    for path in [
        "tmp",
        "dev",
        "dev/pts",
        "dev/shm",
        "dev/mqueue",
        "dev/agentrt/bin",
    ] {
        let label = label_of(format!("/proc/{pid}/root/{path}"));
        assert!(
            label.ends_with(":container_file_t:s0:c1,c2"),
            "{path}: {label}"
        );
    }
    container
        .exec("cat /etc/passwd /etc/hosts /dev/agentrt/policy $SSL_CERT_FILE >/tmp/file")
        .ok();
    let unlabelled = Run::busybox()
        .flags(["--security-opt=label=disable"])
        .sh(OWN_LABEL);
    unlabelled.exits(0).never_says("container_t");
}

#[test]
fn the_policy_holds_for_a_directory_that_is_written_through() {
    let results = project();
    let profile = Profile::new(format!("filesystem.write_through = [{:?}]", results.str()));
    let run = |options| {
        Run::busybox()
            .profile(&profile)
            .flags([format!("--volume={}:/results{options}", results.str())])
    };
    run("")
        .sh("echo new >/results/new")
        .fails()
        .says("Permission denied");
    run(":Z").sh("echo new >/results/new").ok();
}

#[test]
fn a_workspace_needs_no_relabelling_and_its_changes_arrive_with_the_hosts_label() {
    let project = project();
    let before = label_of(project.join("file"));
    let run = Run::busybox()
        .volume(&project, "/work")
        .volume(&project, "/data")
        .workdir("/work");
    let finished = run.sh("cat /data/file; echo new >file; mkdir made; echo 'echo ran' >made/x; chmod +x made/x; made/x; ls -A");
    assert_eq!(finished.ok(), "oldran\nfile\nmade");
    agentrt(["apply", finished.id()]).ok();
    assert_eq!(project.read("file"), "new\n");
    for path in ["file", "made", "made/x"] {
        assert_eq!(label_of(project.join(path)), before, "{path}");
    }
}

#[test]
fn root_is_pretended() {
    let coding = Profile::new("extends = 'coding'");
    assert_eq!(
        Run::busybox()
            .profile(&coding)
            .sh("sudo touch /bin/new && ls /bin/new")
            .ok(),
        "/bin/new"
    );
}

/// systemd's own domain enters Podman's confined one, and from there the module leads to agentrt's. A user's Podman
/// has no such domain here, and the same work is done from the login's.
#[test]
fn the_helpers_work_when_a_service_runs_podman() {
    let (project, site, name) = (project(), Site::start(), unique("service"));
    let script = format!("wget -qO page http://{}/; exec sleep 3600", site.name);
    let is_root = !Engine::current().is_rootless();
    let podman = |arguments: &[&str]| match is_root {
        true => Cmd::new("systemd-run")
            .args(["--quiet", "--wait", "--property=KillMode=none", "podman"])
            .args(arguments),
        false => agentrt_integration::docker(arguments),
    };
    podman(&[
        "run",
        "--detach",
        "--name",
        &name,
        "--runtime=/usr/bin/agentrt",
        LEVEL,
    ])
    .arg(format!("--runtime-flag=allow={}", site.name))
    .args([
        &format!("--volume={}:/work", project.str()),
        "--workdir=/work",
        BUSYBOX,
        "sh",
        "-c",
        &script,
    ])
    .ok();
    podman(&[
        "exec",
        &name,
        "sh",
        "-c",
        "until test -s page; do sleep 1; done; cat /proc/self/attr/current >exec",
    ])
    .ok();
    if is_root {
        sh("ps -o label= -C agentrt-warden").run().says("agentrt_t");
    }
    podman(&["rm", "--force", "--time=0", &name]).ok();
    agentrt(["apply", &name]).ok();
    assert_eq!(project.read("page"), Site::GREETING);
    assert!(project.read("exec").starts_with(PROCESS));
    agentrt(["log", &name]).run().says("wget");
    assert_eq!(sh("dmesg | grep 'denied.*:agentrt_'").run().stdout, "");
}

#[test]
fn doctor_finds_the_label() {
    agentrt(["doctor"]).run().says(":agentrt_exec_t:");
}

#[test]
fn a_stopped_containers_files_get_their_owners_back() {
    let container = Run::busybox().start();
    container.exec("touch /tmp/file").ok();
    container.docker(&["restart", "-t", "0"]).ok();
    container.exec("echo a >>/tmp/file").ok();
    container.docker(&["stop", "-t", "0"]).ok();
    let archive = container.docker(&["export"]).run().exits(0).bytes.clone();
    let listing = sh("tar -tv --numeric-owner tmp/file").stdin(archive);
    listing.run().says(" 0/0 ");
}
