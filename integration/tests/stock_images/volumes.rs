//! Named volumes, and mounts from unusual places.

use std::fs;
use std::os::unix::fs::MetadataExt;

use agentrt_integration::{Profile, Run, Scratch, docker, sh, unique};

/// A new volume that holds `seed`, and a token. Returns its name and its directory.
fn volume() -> (String, String) {
    let name = docker(["volume", "create", &unique("volume")]).ok();
    let directory = docker(["volume", "inspect", "-f", "{{.Mountpoint}}", &name]).ok();
    sh("echo seed >seed; echo ghp_Zq7Xv2Kj9Wm4Rb8Nc3Hy6Fd1Lp5Gs0TaB3cD >token")
        .dir(&directory)
        .ok();
    (name, directory)
}

#[test]
fn a_named_volume_in_a_writable_place_takes_writes_for_as_long_as_the_container_lasts() {
    let (name, directory) = volume();
    let project = Scratch::new();
    let places = [
        "/root/.npm",
        "/root/.claude",
        "/work/node_modules",
        "/tmp/cache",
    ];
    let mut run = Run::busybox().volume(&project, "/work").workdir("/work");
    for place in places.iter().chain(&["/data"]) {
        run = run.flags(["-v", &format!("{name}:{place}")]);
    }
    let container = run.start();
    for place in places {
        container.exec(&format!("echo {place} >>{place}/seed")).ok();
        container.exec(&format!("cat {place}/token")).fails();
    }
    container
        .exec("echo more >>/data/seed")
        .fails()
        .says("Read-only file system");
    container.docker(&["restart", "-t", "0"]).ok();
    for place in places {
        assert_eq!(
            container.exec(&format!("cat {place}/seed")).ok(),
            format!("seed\n{place}")
        );
    }
    assert_eq!(
        fs::read_to_string(format!("{directory}/seed")).unwrap(),
        "seed\n"
    );

    let layers = format!("/var/lib/agentrt/sessions/{}/volumes", container.id());
    let anchors = || {
        sh("for layer in *; do test -e $layer/source && echo kept; done; true")
            .dir(&layers)
            .ok()
    };
    assert_eq!(anchors().lines().count(), places.len());
    drop(container);
    assert_eq!(anchors(), "");

    run.control()
        .sh("echo more >>/root/.npm/seed; cat /root/.npm/token")
        .says("ghp_");
    assert_eq!(
        fs::read_to_string(format!("{directory}/seed")).unwrap(),
        "seed\nmore\n"
    );
}

#[test]
fn a_volume_that_the_profile_names_is_really_written_and_never_as_root() {
    let [(name, directory), (other, _)] = [volume(), volume()];
    let profile = Profile::new(format!("filesystem.write_through = ['volume:{name}']"));
    let run = Run::busybox()
        .flags([
            "-v",
            &format!("{name}:/data"),
            "-v",
            &format!("{other}:/other"),
        ])
        .profile(&profile);
    for _ in 0..2 {
        run.sh("cd /data; echo more >>seed && touch program && chmod 6755 program")
            .ok();
    }
    assert_eq!(
        fs::read_to_string(format!("{directory}/seed")).unwrap(),
        "seed\nmore\nmore\n"
    );
    let program = fs::metadata(format!("{directory}/program")).unwrap();
    assert_eq!((program.uid(), program.gid()), (65532, 65532));
    run.sh("touch /other/file")
        .fails()
        .says("Read-only file system");
}

#[test]
fn a_project_on_a_removable_disk_is_an_ordinary_one() {
    sh("mkdir -p /run/media/me/disk/project /run/other; echo old >/run/media/me/disk/project/file")
        .ok();
    let at = |source: &str| Run::busybox().volume(source, "/work").workdir("/work");
    assert_eq!(
        at("/run/media/me/disk/project")
            .sh("echo new >>file; cat file")
            .ok(),
        "old\nnew"
    );
    at("/run/other")
        .sh("true")
        .fails()
        .says("it lies in the host's /run");
}
