//! Idmapped mounts, mounts of mounts, and very many.

use agentrt_integration::{Bundle, Scratch, json};
use serde_json::Value;

use crate::both;

fn mapped(source: &Scratch, name: &str, destination: &str, stored: u32, shown: u32) -> Value {
    let ids = json!([{"containerID": stored, "hostID": shown, "size": 1}]);
    json!({
        "type": "bind", "source": source.join(name), "destination": destination,
        "options": ["rbind", "idmap"], "uidMappings": ids, "gidMappings": ids,
    })
}

#[test]
fn a_bind_has_the_ids_that_it_asks_for() {
    let source = Scratch::new();
    source.write("directory/file", "");
    source.chown(7);
    for mut bundle in both("stat -c %u:%g /directory /directory/file /file") {
        bundle.push(
            "/mounts",
            mapped(&source, "directory", "/directory", 7, 4242),
        );
        bundle.push(
            "/mounts",
            mapped(&source, "directory/file", "/file", 7, 4343),
        );
        assert_eq!(bundle.run().ok(), "4242:4242\n4242:4242\n4343:4343");
    }
}

#[test]
fn no_mapping_has_files_stored_as_roots() {
    let source = Scratch::new();
    source.write("results/file", "");
    let run = |stored| {
        source.chown(stored);
        let [_, mut bundle] = both("touch /results/new");
        let profile = format!("filesystem.write_through = [{:?}]", source.str());
        let profile = bundle.directory.write("profile.toml", profile);
        bundle.push(
            "/mounts",
            mapped(&source, "results", "/results", stored, 1000),
        );
        bundle.save();
        bundle
            .runtime(&["--profile", profile.to_str().unwrap(), "run", &bundle.id])
            .run()
    };
    run(0).fails().says("stored as root's");
    run(7).ok();
    assert_eq!(
        agentrt_integration::sh("stat -c %u:%g results/new")
            .dir(&source)
            .ok(),
        "7:7"
    );
}

fn again(bundle: &Bundle, source: &str, destination: &str) -> Value {
    json!({"type": "bind", "source": bundle.directory.join(source), "destination": destination, "options": ["rbind"]})
}

#[test]
fn a_binds_source_can_be_an_earlier_mount() {
    let source = Scratch::new();
    source.write("inner/file", "from the host");
    for mut bundle in both("cat /a/file; echo >/zz/deep/scratch/new; ls /b") {
        bundle.push("/mounts", json!({"type": "bind", "source": source.str(), "destination": "/zz/data", "options": ["rbind"]}));
        bundle.push("/mounts", json!({"type": "tmpfs", "source": "tmpfs", "destination": "/zz/deep/scratch", "options": ["mode=777"]}));
        bundle.push("/mounts", again(&bundle, "rootfs/zz/data/inner", "/a"));
        bundle.push("/mounts", again(&bundle, "rootfs/zz/deep/scratch", "/b"));
        assert_eq!(bundle.run().ok(), "from the hostnew");
    }
}

#[test]
fn such_a_bind_has_the_earlier_mounts_guards() {
    let source = Scratch::new();
    source.write(".env", "hunter2");
    source.chown(1000);
    let outputs = both("cat /again/.env; touch /again/new").map(|mut bundle| {
        bundle.push("/mounts", json!({"type": "bind", "source": source.str(), "destination": "/data", "options": ["rbind"]}));
        bundle.push("/mounts", again(&bundle, "rootfs/data", "/again"));
        bundle.run()
    });
    outputs[0].exits(0).says("hunter2");
    outputs[1].says("Read-only").never_says("hunter2");
}

#[test]
fn a_thousand_mounts_fit_a_low_limit_on_files_which_the_workload_keeps() {
    let mut bundle = Bundle::new("touch /many/999/file; grep -c /many/ /proc/mounts; ulimit -n");
    bundle.config["process"]["rlimits"] = json!([]);
    for number in 0..1000 {
        bundle.push(
            "/mounts",
            json!({"type": "tmpfs", "source": "tmpfs", "destination": format!("/many/{number}")}),
        );
    }
    bundle.save();
    assert_eq!(
        bundle.script("ulimit -Sn 1024; $RUNTIME run $ID").ok(),
        "1000\n1024"
    );
}

#[test]
fn a_mounts_restrictions_are_kept() {
    let source = Scratch::new();
    agentrt_integration::sh("cp /opt/lab/busybox/root/bin/busybox true; ln -s true link")
        .dir(&source)
        .ok();
    source.chown(1000);
    for (options, expected) in [
        (json!(["rbind"]), "ran\nfollowed"),
        (json!(["rbind", "rnoexec", "rnosymfollow"]), ""),
    ] {
        for mut bundle in both("/data/true && echo ran; test -e /data/link && echo followed; true")
        {
            bundle.push("/mounts", json!({"type": "bind", "source": source.str(), "destination": "/data", "options": options}));
            assert_eq!(bundle.run().ok(), expected);
        }
    }
}

#[test]
fn no_symlink_in_a_workspace_makes_the_image_writable_through_such_a_bind() {
    let project = Scratch::new();
    agentrt_integration::sh("mkdir real; ln -s /var/open link")
        .dir(&project)
        .ok();
    let write_through = |name: &str| {
        let mut bundle = Bundle::new("touch /again/new");
        bundle.script("mkdir -m 777 rootfs/var/open").ok();
        bundle.push("/mounts", json!({"type": "bind", "source": project.str(), "destination": "/workspace", "options": ["rbind"]}));
        bundle.push(
            "/mounts",
            again(&bundle, &format!("rootfs/workspace/{name}"), "/again"),
        );
        bundle.run()
    };
    write_through("real").ok();
    write_through("link").fails().says("Read-only");
}
