//! Doors that are handed over on purpose. Docker says why it was refused, and exits with 125.

use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use agentrt_integration::mock::Site;
use agentrt_integration::{Engine, Profile, Run, Scratch};

/// runc starts it; agentrt does not, and says `words`.
#[track_caller]
fn refused(run: Run, words: &str) {
    run.control().sh("true").ok();
    run.sh("echo started")
        .exits(125)
        .says(words)
        .never_says("started");
}

#[test]
fn a_socket_is_refused_by_any_name() {
    let host = Scratch::new();
    let _listener = UnixListener::bind(host.join("service")).unwrap();
    symlink("service", host.join("alias")).unwrap();
    for name in ["service", "alias"] {
        refused(Run::busybox().volume(host.join(name), "/door"), "socket");
    }
    refused(
        Run::busybox().volume("/var/run/docker.sock", "/var/run/docker.sock"),
        "docker.sock",
    );
}

#[test]
fn a_credential_path_is_refused() {
    let home = Scratch::new();
    home.write(".ssh/id_ed25519", "key");
    home.write(".netrc", "login");
    symlink(".ssh", home.join("innocent")).unwrap();
    for (source, words) in [
        (".ssh", ".ssh"),
        (".ssh/id_ed25519", ".ssh"),
        ("innocent", ".ssh"),
        (".netrc", ".netrc"),
    ] {
        refused(Run::busybox().volume(home.join(source), "/door"), words);
    }
}

#[test]
fn the_hosts_root_and_kernel_directories_are_refused() {
    let host = Scratch::new();
    symlink("/", host.join("root")).unwrap();
    for source in [
        "/",
        "/proc",
        "/proc/sys",
        "/sys/class",
        "/dev",
        "/run",
        "/var/run",
        "/tmp/../sys",
    ] {
        refused(
            Run::busybox().flags([format!("--volume={source}:/door:ro")]),
            "/door",
        );
    }
    refused(Run::busybox().volume(host.join("root"), "/door"), "/door");
}

#[test]
fn agentrts_own_directories_are_never_visible() {
    let profile = Profile::new("");
    let earlier = Run::busybox().sh("true");
    for source in ["/var/lib/agentrt", "/var/lib", "/etc/agentrt", "/etc"] {
        let run = Run::busybox().flags([format!("--volume={source}:/door:ro")]);
        let search = "find /door/agentrt /door/sessions /door/profiles -maxdepth 2; true";
        let (seen, guarded) = (run.control().sh(search), run.sh(search));
        let signs = [earlier.id(), &profile.name()];
        assert!(signs.iter().any(|sign| seen.contains(sign)), "{seen}");
        assert!(
            !signs.iter().any(|sign| guarded.stdout.contains(sign)),
            "{guarded}"
        );
    }
}

#[test]
fn a_strangers_pid_or_ipc_namespace_is_refused() {
    let shareable = Run::busybox().flags(["--ipc=shareable"]);
    let (stranger, ours) = (shareable.control().start(), shareable.start());
    for kind in ["pid", "ipc"] {
        let joining = |name| Run::busybox().flags([format!("--{kind}=container:{name}")]);
        refused(joining(&stranger.name), "namespace");
        let which = format!("readlink /proc/self/ns/{kind}");
        assert_eq!(joining(&ours.name).sh(&which).ok(), ours.exec(&which).ok());
    }
}

#[test]
fn a_bad_profile_names_its_file_and_line() {
    for (toml, words) in [
        ("\n[network]\nalow = ['example.test']", "alow"),
        (
            "\n[network]\nallow = ['https://example.test/']",
            "example.test",
        ),
        ("\n[limits]\ntimeout = 'never'", "never"),
    ] {
        let profile = Profile::new(toml);
        let place = format!("{}:3", profile.path().display());
        Run::busybox()
            .profile(&profile)
            .sh("true")
            .exits(125)
            .says(&place)
            .says(words);
    }
}

#[test]
fn ports_are_refused_on_the_hosts_network() {
    let profile = Profile::new("network.ports = [8080]");
    refused(
        Run::busybox().profile(&profile).flags(["--network=host"]),
        "ports",
    );
}

#[test]
fn an_annotation_widens_only_what_the_profile_lets_it() {
    let (site, fixed) = (Site::start(), Profile::new("overrides = []"));
    let annotated = |text: &str| Run::busybox().flags(["--annotation", text]);
    let (allow, fetch) = (
        format!("agentrt/allow={}", site.name),
        format!("wget -qO- http://{}/", site.name),
    );
    if matches!(Engine::current(), Engine::Docker { major: 20, .. }) {
        // This Docker has no annotations, and its labels must not stand in for them.
        Run::busybox()
            .flags(["--label", &allow])
            .sh(&fetch)
            .exits(1);
        return;
    }
    assert_eq!(annotated(&allow).sh(&fetch).ok(), Site::GREETING);
    refused(annotated(&allow).profile(&fixed), "overrides");
    refused(
        annotated("agentrt/timeout=100h").profile(&fixed),
        "overrides",
    );
    annotated("agentrt/timeout=1s")
        .profile(&fixed)
        .sh("sleep 60")
        .exits(137);
    refused(annotated("agentrt/profile=nonesuch"), "nonesuch");
    refused(annotated("agentrt/profile=/etc/passwd"), "agentrt/profile");
    refused(annotated("agentrt/alow=example.test"), "agentrt/alow");
}
