//! Cgroups of either version, and `update`.

use std::fs;
use std::path::{Path, PathBuf};

use agentrt_integration::{Bundle, json};

use crate::{WAIT, both};

fn is_v2() -> bool {
    Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

/// `v1` is the file's name there, which starts with its controller's.
fn file(cgroup: &str, v1: &str, v2: &str) -> PathBuf {
    match is_v2() {
        true => format!("/sys/fs/cgroup/{cgroup}/{v2}").into(),
        false => format!(
            "/sys/fs/cgroup/{}/{cgroup}/{v1}",
            v1.split('.').next().unwrap()
        )
        .into(),
    }
}

fn read(bundle: &Bundle, v1: &str, v2: &str) -> String {
    fs::read_to_string(file(&bundle.id, v1, v2))
        .unwrap()
        .trim()
        .into()
}

/// Gives `bundle` a cgroup beneath a new one, in which `file` holds `value`.
fn put_beneath(bundle: &mut Bundle, file: &Path, value: &str) {
    fs::create_dir(file.parent().unwrap()).unwrap();
    fs::write(file, value).unwrap();
    bundle.config["linux"]["cgroupsPath"] = json!(format!("/{}/child", bundle.id));
}

#[test]
fn a_frozen_cgroup_is_refused() {
    let mut bundle = Bundle::new("echo ran");
    let freezer = file(&bundle.id, "freezer.state", "cgroup.freeze");
    let [frozen, thawed] = if is_v2() {
        ["1", "0"]
    } else {
        ["FROZEN", "THAWED"]
    };
    put_beneath(&mut bundle, &freezer, frozen);
    bundle.run().fails().says("frozen");
    bundle.config["linux"]["cgroupsPath"] = json!(format!("/{}", bundle.id));
    bundle.run().fails().says("frozen");
    fs::write(freezer, thawed).unwrap();
    assert_eq!(bundle.run().ok(), "ran");
}

#[test]
fn update_takes_runcs_flags() {
    for bundle in both(WAIT) {
        bundle.start();
        let update = |flags: &str| bundle.script(&format!("$RUNTIME update {flags} $ID")).ok();
        update("--memory 64M --memory-swap 1g");
        assert_eq!(
            read(&bundle, "memory.limit_in_bytes", "memory.max"),
            "67108864"
        );
        update("--cpu-quota 50000 --cpu-period 100000");
        update("--cpu-burst 20000");
        assert_eq!(read(&bundle, "cpu.cfs_burst_us", "cpu.max.burst"), "20000");
        update("--cpu-quota -1");
        let unlimited = if is_v2() { "max 100000" } else { "-1" };
        assert_eq!(read(&bundle, "cpu.cfs_quota_us", "cpu.max"), unlimited);
        update("--cpu-idle 1");
        assert_eq!(read(&bundle, "cpu.idle", "cpu.idle"), "1");
    }
}

#[test]
fn no_limit_means_the_profiles() {
    let bundle = Bundle::running();
    let limits = || {
        [
            read(&bundle, "memory.limit_in_bytes", "memory.max"),
            read(&bundle, "pids.max", "pids.max"),
        ]
    };
    let profiles = limits();
    bundle
        .verb(&["update", "--memory", "64MB", "--pids-limit", "9"])
        .ok();
    assert_eq!(limits(), ["67108864", "9"]);
    bundle
        .verb(&["update", "--memory", "-1", "--pids-limit", "-1"])
        .ok();
    assert_eq!(limits(), profiles);
    bundle
        .verb(&["update", "--memory", "lots"])
        .run()
        .fails()
        .says("such as 64M");
}

#[test]
fn a_limit_below_the_use_is_refused_if_the_spec_says_so() {
    let mut bundle = Bundle::new(WAIT);
    bundle.config["linux"]["resources"]["memory"] = json!({"checkBeforeUpdate": true});
    bundle.start();
    bundle
        .exec("head -c 20000000 /dev/zero >/dev/shm/file")
        .ok();
    bundle
        .verb(&["update", "--memory", "8M"])
        .run()
        .fails()
        .says("the container uses");
    assert_eq!(bundle.status(), "running");
}

#[test]
fn the_period_can_be_shortened_beneath_a_limited_parent() {
    for mut bundle in both(WAIT) {
        let parents = file(&bundle.id, "cpu.cfs_quota_us", "cpu.max");
        put_beneath(&mut bundle, &parents, "60000");
        bundle.config["linux"]["resources"]["cpu"] = json!({"quota": 50000, "period": 100000});
        bundle.start();
        bundle
            .verb(&["update", "--cpu-quota", "5000", "--cpu-period", "10000"])
            .ok();
        let period = file(
            &format!("{}/child", bundle.id),
            "cpu.cfs_period_us",
            "cpu.max",
        );
        assert!(fs::read_to_string(period).unwrap().ends_with("10000\n"));
    }
}

#[test]
fn files_of_version_2_need_version_2() {
    for mut bundle in both("cat /sys/fs/cgroup/pids.max") {
        bundle.config["linux"]["resources"]["unified"] = json!({"pids.max": "77"});
        match is_v2() {
            true => assert_eq!(bundle.run().ok(), "77"),
            false => _ = bundle.run().fails().says("unified"),
        }
    }
}

#[test]
fn every_process_is_in_the_hierarchy_of_version_2() {
    assert!(
        is_v2() || Path::new("/sys/fs/cgroup/unified").exists(),
        "the lab has one"
    );
    for bundle in both(WAIT) {
        bundle.start();
        bundle
            .script("$RUNTIME exec --detach --pid-file exec $ID sleep 600 >output 2>&1")
            .ok();
        for pid in ["pid", "exec"] {
            let cgroup = bundle
                .script(&format!("grep ^0: /proc/$(cat {pid})/cgroup"))
                .ok();
            assert_eq!(cgroup, format!("0::/{}", bundle.id));
        }
        bundle.verb(&["delete", "--force"]).ok();
        bundle.leaves_nothing();
    }
}

#[test]
fn an_exec_can_enter_a_cgroup_beneath_the_containers() {
    let flag = if is_v2() { "part" } else { "pids:part" };
    for mut bundle in both(WAIT) {
        if !bundle.config["linux"]["namespaces"]
            .to_string()
            .contains("cgroup")
        {
            bundle.push("/linux/namespaces", json!({"type": "cgroup"}));
        }
        bundle.start();
        let exec = |cgroup: &str| {
            bundle
                .runtime(&[
                    "exec",
                    "--cgroup",
                    cgroup,
                    &bundle.id,
                    "cat",
                    "/proc/self/cgroup",
                ])
                .run()
        };
        exec(flag).fails();
        fs::create_dir(file(&bundle.id, "pids.max", "pids.max").with_file_name("part")).unwrap();
        exec(flag)
            .exits(0)
            .says(if is_v2() { "0::/part" } else { "pids:/part" });
        exec("..").fails();
        exec("/").exits(0).never_says("part");
    }
}
