//! `verify` and `doctor`.
//!
//! Engines: docker-28

use agentrt_integration::{Cmd, Output, Profile, Scratch, agentrt, idmaps_overlays, json, sh};
use serde_json::Value;

fn verify(flags: &[&str]) -> Cmd {
    agentrt(["verify", "--json"]).args(flags).limit(240)
}

fn failed(output: &Output) -> Value {
    serde_json::from_str(&output.exits(1).stdout).unwrap()
}

fn results(report: &Value) -> Vec<(&str, &str)> {
    let walls = report["walls"].as_array().unwrap().iter();
    walls
        .map(|it| (it["wall"].as_str().unwrap(), it["result"].as_str().unwrap()))
        .collect()
}

fn assert_all(report: &Value, expected: &str) {
    let results = results(report);
    assert_eq!(results.len(), 18);
    assert!(results.iter().all(|it| it.1 == expected), "{results:?}");
}

#[test]
fn every_wall_holds_by_itself_and_through_the_engines() {
    for flags in [&[][..], &["--engine", "docker"], &["--engine", "podman"]] {
        assert_all(&verify(flags).run().exits(0).json(), "holds");
    }
}

#[test]
fn every_wall_is_named_as_missing_under_runc() {
    for flags in [
        &["--runtime", "runc"][..],
        &["--runtime", "runc", "--engine", "docker"],
    ] {
        let report = verify(flags).run();
        let report = failed(&report);
        assert_all(&report, "missing");
        assert_eq!(report["missing"].as_array().unwrap().len(), 18);
    }
}

#[test]
fn an_ordinary_user_gets_a_table_and_nothing_is_left_behind() {
    let (data, temporary) = (Scratch::new(), Scratch::new());
    [&data, &temporary].iter().for_each(|it| it.chown(1500));
    let command = agentrt(["--data-dir", data.str(), "verify"]).env("TMPDIR", temporary.str());
    command
        .as_user()
        .limit(240)
        .run()
        .exits(0)
        .says("All 18 walls hold.");
    assert_eq!(sh("ls -A").dir(&temporary).ok(), "");
}

#[test]
fn the_operators_profile_is_the_one_that_is_tried() {
    let profile = Profile::new("[process]\nkeep_env = [\"DECOY_API_TOKEN\"]");
    let report = verify(&["--profile", &profile.name()]).run();
    let report = failed(&report);
    assert_eq!(report["missing"], json!(["no-credentials"]));
}

#[test]
fn a_runtime_that_starts_nothing_is_a_failure() {
    let output = verify(&["--engine", "docker", "--runtime", "nonesuch"]).run();
    output.exits(1).says("nothing is verified");
}

#[test]
fn doctor_finds_a_sound_host_and_names_the_cure_for_a_fault() {
    let finding = |report: &Value, check: &str| {
        let mut findings = report["findings"].as_array().unwrap().iter();
        findings
            .find(|it| it["check"] == check)
            .unwrap_or_else(|| panic!("{check}: {report}"))
            .clone()
    };
    let report = agentrt(["doctor", "--json"]).run().exits(0).json();
    for check in [
        "Landlock", "seccomp", "cgroups", "capture", "profile", "docker",
    ] {
        assert_eq!(finding(&report, check)["status"], "ok", "{report}");
    }
    let overlayfs = finding(&report, "overlayfs")["detail"].to_string();
    assert!(overlayfs.contains(match idmaps_overlays() {
        true => "with idmapped mounts",
        false => "cannot be idmapped",
    }));
    assert_eq!(
        finding(&report, "containerd")["cure"],
        "run `agentrt install containerd`"
    );

    // The machine's root is an overlay, which cannot hold an upper layer.
    let report = agentrt([
        "doctor",
        "--json",
        "--data-dir",
        "/usr/data",
        "--profile",
        "nonesuch",
    ])
    .run();
    let report = failed(&report);
    assert!(
        finding(&report, "overlayfs")["cure"]
            .as_str()
            .unwrap()
            .contains("--data-dir")
    );
    assert_eq!(finding(&report, "profile")["status"], "fail");

    let data = Scratch::new();
    data.chown(1500);
    let output = agentrt(["doctor", "--data-dir", data.str()])
        .as_user()
        .run();
    output.exits(0).says("rlimits").says("EXDEV");
    assert_eq!(sh("ls -A").dir(&data).ok(), "");
}
