//! Which mounts can be written, and what lies beneath those that cannot.

use std::fs;
use std::os::unix::net::UnixListener;

use agentrt_integration::{
    BUSYBOX, Run, Scratch, agentrt, build_image, docker, eventually, json, sh, unique,
};

#[test]
fn a_submount_of_a_host_directory_is_not_writable() {
    let host = Scratch::new();
    sh("mkdir below && mount -t tmpfs -o mode=777 tmpfs below")
        .dir(&host)
        .ok();
    let run = Run::busybox().volume(&host, "/data");
    run.sh("touch /data/below/guarded").fails();
    run.control().sh("touch /data/below/control").ok();
    assert_eq!(sh("ls below; umount below").dir(&host).ok(), "control");
}

#[test]
fn a_socket_or_fifo_in_a_host_directory_is_dead() {
    let host = Scratch::new();
    let _listener = UnixListener::bind(host.join("socket")).unwrap();
    sh("mkfifo fifo; chmod 666 fifo socket; echo plain >file")
        .dir(&host)
        .ok();
    let _reader = fs::File::options()
        .read(true)
        .write(true)
        .open(host.join("fifo"))
        .unwrap();
    // The second lies beneath a writable directory, where Landlock cannot help.
    for place in ["/data", "/tmp/data"] {
        let run = Run::busybox().flags([format!("--volume={}:{place}:ro", host.str())]);
        let script = format!("cd {place}; probe connect socket; probe open-write fifo; cat file");
        assert_eq!(run.control().sh(&script).ok(), "ok\nok\nplain");
        run.sh(&script).says("plain").never_says("ok");
    }
}

#[test]
fn a_single_file_is_read_only_even_beneath_a_writable_directory() {
    let host = Scratch::new();
    let file = host.write("file", "original\n");
    sh("chmod 666 file").dir(&host).ok();
    let run = Run::busybox().volume(file, "/tmp/file");
    run.sh("cat /tmp/file; echo guarded >>/tmp/file")
        .fails()
        .says("original");
    run.control().sh("echo control >>/tmp/file").ok();
    assert_eq!(host.read("file"), "original\ncontrol\n");
}

#[test]
fn a_named_volume_is_read_only() {
    let volume = unique("volume");
    let run = Run::busybox().flags([format!("--volume={volume}:/data")]);
    run.control()
        .sh("chmod 777 /data; touch /data/control")
        .ok();
    run.sh("ls /data; touch /data/guarded")
        .fails()
        .says("control")
        .says("Read-only file system");
}

#[test]
fn a_host_directory_disguised_as_a_volume_is_not_written() {
    let host = Scratch::new();
    // Named as Docker names an anonymous volume.
    let volume = "0123456789abcdef".repeat(4);
    sh("chmod 777 .").dir(&host).ok();
    let device = format!("device={}", host.str());
    docker([
        "volume",
        "create",
        "-o",
        "type=none",
        "-o",
        "o=bind",
        "-o",
        &device,
        &volume,
    ])
    .ok();
    let run = Run::busybox().flags([format!("--volume={volume}:/data")]);
    run.sh("touch /data/guarded; true").ok();
    run.control().sh("touch /data/control").ok();
    assert_eq!(sh("ls").dir(&host).ok(), "control");
}

#[test]
fn a_host_directory_at_an_engines_destination_is_not_written() {
    let host = Scratch::new();
    sh("chmod 777 .").dir(&host).ok();
    for place in ["/dev/shm", "/tmp", "/root"] {
        Run::busybox()
            .volume(&host, place)
            .sh(&format!("touch {place}/guarded; true"))
            .ok();
    }
    Run::busybox()
        .volume(&host, "/dev/shm")
        .control()
        .sh("touch /dev/shm/control")
        .ok();
    assert_eq!(sh("ls -A").dir(&host).ok(), "control");
}

#[test]
fn what_ends_with_the_container_stays_writable() {
    let run = Run::busybox().flags([
        "--tmpfs=/scratch",
        "--volume=/anonymous",
        "--workdir=/made/by/docker",
    ]);
    run.sh("touch /scratch/a /anonymous/a /dev/shm/a /var/tmp/a ~/a ./a")
        .ok();
}

#[test]
fn a_system_directory_is_not_made_writable_by_working_in_it() {
    for place in ["/", "/etc", "/bin"] {
        let run = Run::busybox().workdir(place).env("HOME", place);
        run.sh("touch ./file").fails().says("Read-only file system");
        run.control().sh("touch ./file").ok();
    }
}

#[test]
fn an_engines_read_only_root_still_has_scratch_space_if_asked() {
    let run = Run::busybox().flags(["--read-only", "--tmpfs=/tmp"]);
    run.sh("touch /tmp/a && ! touch /bin/a").ok();
}

#[test]
fn work_in_an_anonymous_volume_outlives_a_restart_and_goes_with_the_volume() {
    let image = build_image(&format!(
        "FROM {BUSYBOX}\nVOLUME /workspace /data\nWORKDIR /workspace"
    ));
    let run = Run::image(&image);
    let [container, control] = [run.start(), run.control().start()];
    for container in [&container, &control] {
        container
            .exec("echo work >file; mkdir /data/d; echo data >/data/d/file")
            .ok();
        container.docker(&["restart", "-t", "0"]).ok();
        assert_eq!(container.exec("cat file /data/d/file").ok(), "work\ndata");
    }
    container.docker(&["stop", "-t", "0"]).ok();
    let id = container.id().to_owned();
    container.log().has(json!({"kind": "exit"}));
    agentrt(["diff", &id]).run().exits(0).says("+work");
    agentrt(["discard", &id]).ok();
    eventually("the session is kept for the volume", || {
        agentrt(["prune", &id]).run().contains("volume")
    });
    container.docker(&["rm", "--volumes"]).ok();
    agentrt(["prune", &id]).ok();
}

#[test]
fn a_mount_at_a_dangling_symlink_into_a_writable_place_is_there() {
    let image = build_image(&format!(
        "FROM {BUSYBOX}\nRUN ln -s /tmp/a/b /link && ln -s /root/c /other"
    ));
    let host = Scratch::new();
    host.write("file", "there\n");
    let run = Run::image(&image)
        .volume(&host, "/link")
        .volume(&host, "/other");
    for run in [run.control(), run] {
        assert_eq!(run.sh("cat /link/file /other/file").ok(), "there\nthere");
    }
}
