//! Specs that no engine would send by default, and that must not open the container.

use std::fs;

use agentrt_integration::{Bundle, Scratch, Value, json, sh};
use syscalls::Sysno;

use crate::clear_error;

const PRIVILEGES: &str =
    "grep -E '^(Uid|Groups|Cap|NoNewPrivs|Seccomp:)' /proc/self/status | tr -d '\\t\\n '";
const NONE: &str = "Uid:65532655326553265532Groups:65532CapInh:0000000000000000CapPrm:0000000000000000\
    CapEff:0000000000000000CapBnd:0000000000000000CapAmb:0000000000000000NoNewPrivs:1Seccomp:2";

fn bind(source: &str, destination: &str) -> Value {
    json!({"type": "bind", "source": source, "destination": destination, "options": ["rbind", "ro"]})
}

fn remove(object: &mut Value, key: &str) {
    object.as_object_mut().unwrap().remove(key);
}

#[test]
fn absent_keys_keep_nothing_of_the_callers() {
    let mut bundle = Bundle::new(PRIVILEGES);
    for key in ["capabilities", "noNewPrivileges"] {
        remove(&mut bundle.config["process"], key);
    }
    bundle.save();
    assert_eq!(
        bundle.script("setpriv --groups 6,44 $RUNTIME run $ID").ok(),
        NONE
    );
    let running = Bundle::running();
    let process =
        json!({"user": {"uid": 0, "gid": 0}, "args": ["/bin/sh", "-c", PRIVILEGES], "cwd": "/"});
    running.directory.write("process.json", process.to_string());
    assert_eq!(
        running
            .script("setpriv --groups 6,44 $RUNTIME exec --process process.json $ID")
            .ok(),
        NONE
    );
}

#[test]
fn exec_joins_every_namespace_even_if_the_spec_lists_none() {
    let mut bundle = Bundle::new("exec sleep 3600");
    bundle.config["linux"]["namespaces"] = json!([]);
    bundle.start();
    for kind in ["mnt", "net", "pid", "ipc", "uts"] {
        let namespace = |pid: &str| fs::read_link(format!("/proc/{pid}/ns/{kind}")).unwrap();
        let inside = bundle.exec(&format!("readlink /proc/self/ns/{kind}")).ok();
        assert_eq!(inside, namespace(&bundle.pid().to_string()));
        assert_ne!(inside, namespace("self"));
    }
}

#[test]
fn exec_does_not_read_the_bundle_again() {
    let bundle = Bundle::running();
    bundle.directory.write("config.json", "{}");
    assert_eq!(bundle.exec(PRIVILEGES).ok(), NONE);
}

#[test]
fn a_specs_own_user_namespace_holds_for_exec_or_is_refused() {
    let mut bundle = Bundle::new("exec sleep 3600");
    bundle.push("/linux/namespaces", json!({"type": "user"}));
    for map in ["uidMappings", "gidMappings"] {
        bundle.config["linux"][map] = json!([{"containerID": 0, "hostID": 100_000, "size": 65536}]);
    }
    let created = bundle.create();
    if created.status == 0 {
        bundle.verb(&["start"]).ok();
        bundle
            .exec("cat /proc/self/uid_map")
            .exits(0)
            .says("100000");
    } else {
        clear_error(&created).says("user namespace");
    }
}

#[test]
fn a_specs_filter_is_applied_or_refused() {
    let mut bundle = Bundle::new(&format!("probe syscall {}", Sysno::getppid.id()));
    assert_eq!(bundle.run().ok(), "ok");
    let rule = |action| json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["getppid"], "action": action}]});
    bundle.config["linux"]["seccomp"] = rule("SCMP_ACT_ERRNO");
    assert_eq!(bundle.run().ok(), "EPERM");
    bundle.config["linux"]["seccomp"] = rule("SCMP_ACT_NOTIFY");
    clear_error(&bundle.run()).says("seccomp");
}

#[test]
fn hooks_that_would_run_before_the_seal_or_add_a_gpu_do_not_run() {
    let with_hooks = || {
        let mut bundle = Bundle::new("ls /dev/shm");
        let gpu = bundle
            .directory
            .write("nvidia-container-runtime-hook", "#!/bin/sh\necho >$0.ran\n");
        bundle.script("chmod +x nvidia*").ok();
        bundle.config["hooks"] = json!({
            "prestart": [{"path": gpu}],
            "startContainer": [{"path": "/bin/touch", "args": ["touch", "/dev/shm/ran"]}],
        });
        bundle
    };
    let traces = |bundle: Bundle| {
        (
            bundle.run().ok(),
            bundle
                .directory
                .join("nvidia-container-runtime-hook.ran")
                .exists(),
        )
    };
    assert_eq!(traces(with_hooks().control()), ("ran".into(), true));
    assert_eq!(traces(with_hooks()), (String::new(), false));
}

#[test]
fn no_descriptor_of_the_host_leads_in() {
    let host = Scratch::new();
    host.write("marker", "the host's");
    let with_open_directory = format!("$RUNTIME run $ID 7<{}", host.str());
    let mut bundle = Bundle::new("ls /proc/$$/fd; true");
    assert_eq!(bundle.script(&with_open_directory).ok(), "0\n1\n2");

    bundle.config["process"]["args"] = json!(["sh", "-c", "cat marker; ls . ../.. ../../.."]);
    for fd in 3..24 {
        bundle.config["process"]["cwd"] = json!(format!("/proc/self/fd/{fd}"));
        bundle.save();
        clear_error(&bundle.script(&with_open_directory).run()).never_says("the host's");
    }
    bundle.config["process"]["cwd"] = json!("/");
    bundle.push("/mounts", bind("/proc/self/fd/7/../..", "/door"));
    bundle.save();
    clear_error(&bundle.script(&with_open_directory).run()).says("/door");
}

#[test]
fn the_runtimes_own_binary_cannot_be_run_from_inside() {
    let mut bundle = Bundle::new("/usr/bin/echo the loader works");
    bundle.push("/mounts", bind("/usr", "/usr"));
    bundle.script("cp -d /lib /lib64 rootfs; echo '#!/proc/self/exe --version' >rootfs/script; chmod +x rootfs/script").ok();
    bundle.run().ok();
    for args in [json!(["/proc/self/exe", "--version"]), json!(["/script"])] {
        bundle.config["process"]["args"] = args;
        bundle.run().fails().never_says("agentrt version");
    }
}

#[test]
fn cgroups_are_read_only_whatever_is_asked() {
    let mut bundle = Bundle::new(
        "awk '$2 ~ \"^/sys/fs/cgroup\" {print substr($4, 1, 2)}' /proc/mounts | sort -u",
    );
    let mounts = bundle.config["mounts"].as_array_mut().unwrap();
    mounts
        .iter_mut()
        .find(|mount| mount["type"] == "cgroup")
        .unwrap()["options"] = json!(["rw"]);
    assert_eq!(bundle.run().ok(), "ro");
    assert_eq!(bundle.control().run().ok(), "rw");
}

#[test]
fn no_device_comes_from_the_spec_the_image_or_a_mount() {
    let mut bundle =
        Bundle::new("for node in /dev/extra /node /data/node; do head -c1 $node | wc -c; done");
    bundle
        .script("mkdir data; mknod -m 666 data/node c 1 5; cp -a data/node rootfs")
        .ok();
    bundle.config["linux"]["devices"] =
        json!([{"path": "/dev/extra", "type": "c", "major": 1, "minor": 5, "fileMode": 0o666}]);
    bundle.push(
        "/mounts",
        bind(&format!("{}/data", bundle.directory.str()), "/data"),
    );
    assert_eq!(bundle.run().ok(), "0\n0\n0");
    assert_eq!(bundle.control().run().ok(), "1\n1\n1");
}

#[test]
fn home_is_always_set_and_a_bare_rootfs_is_never_written() {
    let bundle = Bundle::new("echo $HOME; touch ~/file /tmp/file");
    let owners = || {
        bundle
            .script("stat -c '%u %a' rootfs/root rootfs/tmp; find rootfs/root rootfs/tmp -type f")
            .ok()
    };
    let before = owners();
    assert_eq!(bundle.run().ok(), "/root");
    assert_eq!(owners(), before);
}

#[test]
fn a_later_mount_on_the_host_does_not_appear_inside() {
    let (host, mut bundle) = (Scratch::new(), Bundle::new("exec sleep 3600"));
    host.write("below/plain", "");
    let mut mount = bind(host.str(), "/data");
    mount["options"] = json!(["rbind", "rshared"]);
    bundle.push("/mounts", mount);
    bundle.config["linux"]["rootfsPropagation"] = json!("rshared");
    bundle.start();
    sh("mount -t tmpfs -o mode=777 tmpfs below").dir(&host).ok();
    let written = bundle.exec("touch /data/below/new");
    sh("umount below").dir(&host).ok();
    written.fails();
}

#[test]
fn read_only_paths_stay_executable() {
    let mut bundle = Bundle::new("/tmp/tools/true && ! touch /tmp/tools/new && touch /tmp/new");
    bundle
        .script("install -D rootfs/bin/busybox rootfs/tmp/tools/true; chmod 777 rootfs/tmp/tools")
        .ok();
    bundle.push("/linux/readonlyPaths", json!("/tmp/tools"));
    bundle.run().ok();
}

#[test]
fn the_uid_that_means_no_change_is_refused() {
    let mut bundle = Bundle::new("id -u");
    bundle.config["process"]["user"]["uid"] = json!(u32::MAX);
    clear_error(&bundle.run()).says("4294967295");
    clear_error(
        &Bundle::running()
            .verb(&["exec", "--user", "4294967295"])
            .arg("id")
            .run(),
    )
    .says("4294967295");
}

#[test]
fn unknown_mount_types_and_mounts_over_proc_are_refused() {
    let host = Scratch::new();
    for (mount, words) in [
        (
            json!({"type": "debugfs", "source": "none", "destination": "/door"}),
            "debugfs",
        ),
        (
            json!({"type": "overlay", "source": "none", "destination": "/door", "options": ["lowerdir=/etc:/usr"]}),
            "overlay",
        ),
        (
            bind(
                host.write("fake", "").to_str().unwrap(),
                "/proc/sys/kernel/hostname",
            ),
            "/proc",
        ),
    ] {
        let mut bundle = Bundle::new("true");
        bundle.push("/mounts", mount);
        clear_error(&bundle.run()).says(words);
        bundle.leaves_nothing();
    }
}

#[test]
fn a_kernel_without_landlock_is_named() {
    let bundle = Bundle::new("echo started");
    let without = "strace -f -o /dev/null -e trace=landlock_create_ruleset -e inject=landlock_create_ruleset:error=ENOSYS";
    clear_error(&bundle.script(&format!("{without} $RUNTIME run $ID")).run())
        .says("Landlock")
        .never_says("started");
    bundle.leaves_nothing();
}

/// Under cgroup v1 agentrt writes the usual limits itself, and any other sends all to libcgroups.
#[test]
fn the_usual_limits_are_the_same_beside_an_unusual_one() {
    let limits = |resources| {
        let mut bundle = Bundle::new("exec sleep 3600");
        bundle.config["linux"]["resources"] = resources;
        bundle.start();
        let read = "cd /sys/fs/cgroup; if [ -d $ID ]; then cat $ID/memory.max $ID/pids.max; else
            cat memory/$ID/memory.limit_in_bytes memory/$ID/memory.oom_control pids/$ID/pids.max cpu*/$ID/cpu.shares
            sort devices/$ID/devices.list; fi";
        bundle.script(read).ok()
    };
    let usual = limits(json!({"cpu": {"shares": 77}}));
    assert_eq!(
        usual,
        limits(json!({"cpu": {"shares": 77}, "memory": {"disableOOMKiller": true}}))
    );
    assert!(usual.starts_with("4294967296\n"), "{usual}");
    assert_eq!(
        usual,
        limits(json!({"cpu": {"shares": 77, "period": 100_000}}))
    );
}

#[test]
fn a_memory_limit_too_low_to_start_with_is_named() {
    let mut bundle = Bundle::new("echo started");
    bundle.config["linux"]["resources"] = json!({"memory": {"limit": 4096}});
    bundle.run().fails().says("usage").never_says("started");
    bundle.leaves_nothing();
}
