//! Specs that runc takes and libcontainer does not, or takes differently.

use agentrt_integration::{Bundle, Cmd, json};

use crate::clear_error;

/// With `change` made to the bundle, `script` prints `expected` under both runtimes.
#[track_caller]
fn as_runc(script: &str, expected: &str, change: impl Fn(&mut Bundle)) {
    for mut bundle in [Bundle::new(script).control(), Bundle::new(script)] {
        change(&mut bundle);
        assert_eq!(bundle.run().ok(), expected);
    }
}

#[test]
fn a_user_can_reopen_the_streams() {
    as_runc(
        "echo out >/dev/stdout; echo >/dev/stderr; cat /dev/stdin",
        "out",
        |bundle| {
            bundle.config["process"]["user"] = json!({"uid": 1000, "gid": 1000});
        },
    );
}

#[test]
fn the_callers_umask_signals_and_listeners_stay_out() {
    let script = "umask; grep SigIgn /proc/self/status | tail -c 8; env | grep -c LISTEN; ls /proc/$$/fd; true";
    let bundle = Bundle::new(script);
    let output = bundle
        .script("umask 077; LISTEN_FDS=1 LISTEN_PID=1 $RUNTIME run $ID 3</etc/passwd")
        .ok();
    assert_eq!(output, "0022\n0000000\n0\n0\n1\n2");
    as_runc("umask", "0027", |bundle| {
        bundle.config["process"]["user"]["umask"] = json!(0o27)
    });
}

#[test]
fn loopback_is_up() {
    as_runc("ip -o link show lo | grep -o ,UP", ",UP", |_| ());
}

#[test]
fn network_sysctls_reach_the_workload() {
    as_runc("cat /proc/sys/net/core/somaxconn", "77", |bundle| {
        bundle.config["linux"]["sysctl"] = json!({"net.core.somaxconn": "77"});
    });
}

#[test]
fn every_root_propagation_is_taken() {
    for propagation in ["rslave", "rprivate", "rshared", "private"] {
        as_runc("echo ran", "ran", |bundle| {
            bundle.config["linux"]["rootfsPropagation"] = json!(propagation)
        });
    }
}

#[test]
fn a_tmpfs_can_start_with_the_images_files() {
    as_runc("cat /srv/file; touch /srv/new", "kept", |bundle| {
        bundle.directory.write("rootfs/srv/file", "kept");
        bundle.push("/mounts", json!({"type": "tmpfs", "source": "tmpfs", "destination": "/srv", "options": ["tmpcopyup"]}));
    });
}

#[test]
fn a_command_that_only_its_owner_can_run_runs() {
    as_runc("", "ran", |bundle| {
        bundle
            .script("install -o 1000 -m 700 rootfs/bin/busybox rootfs/echo")
            .ok();
        bundle.config["process"]["user"] = json!({"uid": 1000, "gid": 1000});
        bundle.config["process"]["args"] = json!(["/echo", "ran"]);
    });
}

#[test]
fn unknown_capabilities_and_an_empty_apparmor_name_are_passed_over() {
    as_runc("echo ran", "ran", |bundle| {
        bundle.push("/process/capabilities/bounding", json!("CAP_OF_THE_FUTURE"));
        bundle.config["process"]["apparmorProfile"] = json!("");
    });
}

#[test]
fn an_absolute_command_needs_no_path() {
    as_runc("echo ran", "ran", |bundle| {
        bundle.config["process"]["env"] = json!([]);
        bundle.config["process"]["args"][0] = json!("/bin/sh");
    });
}

#[test]
fn a_time_namespace_is_taken() {
    let mut bundle = Bundle::new("echo ran");
    bundle.push("/linux/namespaces", json!({"type": "time"}));
    assert_eq!(bundle.run().ok(), "ran");
}

#[test]
fn exec_enters_a_container_that_is_only_created() {
    let bundle = Bundle::new("true");
    bundle.create().ok();
    assert_eq!(
        bundle.exec("id -u; ip -o link | grep -c ,UP").ok(),
        "65532\n1"
    );
}

#[test]
fn the_console_has_the_size_of_the_spec() {
    const RECEIVE: &str = "import os, socket, subprocess, sys
server = socket.socket(socket.AF_UNIX); server.bind('console'); server.listen()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(os.get_terminal_size(socket.recv_fds(server.accept()[0], 99, 1)[1][0]))";
    let mut bundle = Bundle::new("true");
    bundle.config["process"]["terminal"] = json!(true);
    bundle.config["process"]["consoleSize"] = json!({"height": 33, "width": 111});
    bundle.save();
    let create = ["create", "--console-socket", "console", &bundle.id];
    let python = Cmd::new("python3")
        .args(["-c", RECEIVE, "agentrt", "--root"])
        .arg(bundle.root())
        .args(create);
    python
        .dir(&bundle.directory)
        .run()
        .exits(0)
        .says("columns=111, lines=33");
}

#[test]
fn a_label_that_cannot_be_applied_is_refused() {
    for (key, label, words) in [
        (
            "selinuxLabel",
            "system_u:system_r:container_t:s0",
            "SELinux off",
        ),
        ("apparmorProfile", "nonesuch", "AppArmor"),
    ] {
        let mut bundle = Bundle::new("echo started");
        bundle.config["process"][key] = json!(label);
        clear_error(&bundle.run()).says(words).never_says("started");
    }
}
