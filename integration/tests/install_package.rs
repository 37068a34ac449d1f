//! The Debian package and the node installer. Both change the machine, so they have their own.
//!
//! Engines: docker-28

use std::fs;
use std::path::Path;

use agentrt_integration::mock::Site;
use agentrt_integration::{Cmd, Run, Scratch, agentrt, checkout, docker, sh};

/// One test, as each step needs the machine as the last one left it.
#[test]
fn a_clean_machine_is_set_up_by_package_and_by_installer() {
    let scratch = Scratch::new();
    let binary = scratch.join("agentrt");
    fs::copy("/usr/bin/agentrt", &binary).unwrap();
    sh("rm -r /usr/bin/agentrt /etc/agentrt").ok();
    fs::write(
        "/etc/docker/daemon.json",
        r#"{"storage-driver": "overlay2"}"#,
    )
    .unwrap();
    Cmd::new(checkout().join("integration/lab/engine"))
        .args(["restart", "dockerd"])
        .ok();
    Run::busybox().sh("true").exits(125);

    a_package_for_arm64_is_made_without_running_its_program(&binary);
    let build =
        Cmd::new(checkout().join("packaging/build-deb")).env("DPKG_DEB_COMPRESSOR_TYPE", "none");
    let package = build
        .arg("--binary")
        .arg(&binary)
        .args(["--output", scratch.str()])
        .ok();
    fs::create_dir_all("/etc/apparmor.d/abi").unwrap();
    fs::write("/etc/apparmor.d/abi/4.0", "").unwrap();
    Cmd::new("dpkg").args(["--install", &package]).ok();
    assert!(
        fs::read_to_string("/etc/apparmor.d/agentrt")
            .unwrap()
            .contains("userns,")
    );
    sh("zcat /usr/share/man/man1/agentrt-log.1.gz")
        .run()
        .says("follow");
    let completion = ". /usr/share/bash-completion/completions/agentrt; complete -p agentrt";
    Cmd::new("bash").args(["-c", completion]).ok();
    needs_only_the_c_library();
    let links =
        r"grep -oh '](\([^)#]*\)' *.md | cut -c3- | grep . | grep -v :// | sort -u | xargs ls -d";
    sh(links)
        .dir("/usr/share/doc/agentrt")
        .run()
        .exits(0)
        .says("profiles/default.toml");

    docker_runs_a_sealed_container_beside_runc();
    sh("dpkg --purge agentrt").ok();
    assert!(
        !Path::new("/etc/apparmor.d/agentrt").is_symlink()
            && !Path::new("/usr/bin/agentrt").exists()
    );

    the_node_installer_restarts_containerd_once(&scratch);
}

fn a_package_for_arm64_is_made_without_running_its_program(native: &std::path::Path) {
    const AARCH64: u8 = 183;
    let scratch = Scratch::new();
    let mut program = fs::read(native).unwrap();
    program[18] = AARCH64;
    let foreign = scratch.write("agentrt", program);
    let build = |architecture| {
        Cmd::new(checkout().join("packaging/build-deb"))
            .env("DPKG_DEB_COMPRESSOR_TYPE", "none")
            .env("AGENTRT", native)
            .args([
                "--architecture",
                architecture,
                "--output",
                scratch.str(),
                "--binary",
            ])
            .arg(&foreign)
            .run()
    };
    build("amd64").fails().says("no program for amd64");
    let package = build("arm64").ok();
    assert_eq!(
        Cmd::new("dpkg-deb")
            .args(["--field", &package, "Architecture"])
            .ok(),
        "arm64"
    );
    Cmd::new("dpkg-deb")
        .args(["--contents", &package])
        .run()
        .says("man1/agentrt.1.gz");
}

fn needs_only_the_c_library() {
    let needed = sh("objdump -p /usr/bin/agentrt | awk '/NEEDED/ {print $2}'").ok();
    let is_base = |name: &str| {
        ["libc.", "libm.", "ld-linux"]
            .iter()
            .any(|base| name.starts_with(base))
    };
    assert!(
        needed.contains("libc.") && needed.lines().all(is_base),
        "{needed}"
    );
}

fn docker_runs_a_sealed_container_beside_runc() {
    let (allowed, refused) = (Site::start(), Site::start());
    let get = |site: &Site| format!("wget -qO- http://{}/", site.name);
    let neighbour = Run::busybox().control().start();

    agentrt(["install", "docker", "--allow", &allowed.name])
        .run()
        .says("Docker has reloaded");
    let sealed = Run::busybox().start();
    assert_eq!(sealed.exec("id -u").ok(), "65532");
    assert_eq!(sealed.exec(&get(&allowed)).ok(), Site::GREETING);
    sealed.exec(&get(&refused)).fails();
    assert!(refused.requests().is_empty());
    assert_eq!(neighbour.exec(&get(&refused)).ok(), Site::GREETING);
    drop(sealed);

    let default_uid = || docker(["run", "--rm", "lab.test/busybox:1", "id", "-u"]).ok();
    assert_eq!(default_uid(), "0");
    agentrt(["install", "docker", "--default"])
        .run()
        .says("Docker has reloaded");
    assert_eq!(default_uid(), "65532");
    agentrt(["uninstall", "docker"])
        .run()
        .says("Docker has reloaded");
    assert_eq!(default_uid(), "0");
    Run::busybox().sh("true").exits(125);
}

/// `context` holds the binary. The machine has no systemd, so a script takes down the calls.
fn the_node_installer_restarts_containerd_once(context: &Scratch) {
    let setup = "rm ./*.deb; cp \"$0\"/packaging/kubernetes/Dockerfile \"$0\"/packaging/kubernetes/install-node .; \
                 printf '#!/bin/sh\\necho \"$*\" >>/tmp/systemctl-calls\\n' >/bin/systemctl; chmod +x /bin/systemctl";
    sh(setup).arg(checkout()).dir(context).ok();
    docker([
        "build",
        "--build-arg",
        "BASE=lab.test/busybox:1",
        "--tag",
        "installer",
        context.str(),
    ])
    .ok();
    let profiles = Scratch::new();
    profiles.write("kubernetes.toml", "network.allow = ['a.test']");
    for _ in 0..2 {
        let volume = format!("{}:/profiles", profiles.str());
        docker([
            "run",
            "--rm",
            "--privileged",
            "--pid",
            "host",
            "--volume",
            &volume,
            "installer",
        ])
        .ok();
    }
    assert_eq!(
        fs::read_to_string("/tmp/systemctl-calls").unwrap(),
        "restart containerd\n"
    );
    assert!(
        fs::read_to_string("/etc/containerd/config.toml")
            .unwrap()
            .contains("/usr/local/bin/agentrt")
    );
    sh("/usr/local/bin/agentrt profile show kubernetes")
        .run()
        .says("a.test");
}
