//! The owners in an image that is made of a container. The guests' kernels cannot idmap an overlay.
//!
//! Engines: docker-20 docker-28 podman-5 podman-5-rootless guest-6.12
//! Long engines: docker-28-snapshots docker-28-rootless docker-28+gvisor guest-6.1

use std::fs;
use std::sync::LazyLock;

use agentrt_integration::{
    BUSYBOX, Container, Engine, Profile, Run, Scratch, build_image, docker, unique,
};

/// `/app` has several owners, so it is chowned on every kernel. The last is the sandbox user's own number.
static IMAGE: LazyLock<String> = LazyLock::new(|| {
    build_image(&format!(
        r#"FROM {BUSYBOX}
RUN mkdir -p /app/theirs /app/shared /app/gone /var/lib/service /opt/env/bin /opt/env/a/b /var/tmp /var/mail /srv/cache && cd /app \
 && touch edited moved setuid theirs/old sandboxs /tmp/old /srv/cache/old /var/lib/service/data /opt/env/pyvenv.cfg && ln -s edited link \
 && chown -R 1000:1001 theirs moved gone && chown -R 70:71 /var/lib/service && chown 0:50 shared /var/mail && chown 65532:65532 sandboxs \
 && chmod 4755 setuid && chmod 2775 shared /var/mail && chmod 1777 /var/tmp /srv/cache && chmod 666 /srv/cache/old \
 && printf '#!/bin/sh\n' >/private && chmod 700 /private
ENV PATH=/opt/env/bin:/bin
WORKDIR /app"#
    ))
});

const WORK: &str = "echo a >>edited && mkdir -p new/deep && touch new/deep/file shared/file /tmp/file ~/file \
    && ln -sf /etc/passwd new/link && touch /opt/env/a/b/large && truncate -s 1M /opt/env/a/b/large \
    && ln theirs/old linked && mv moved renamed && rmdir gone && mkdir gone && echo a >>sandboxs";

/// What `find` picks with these `arguments` in an image that is made of the container `name`.
fn committed(name: &str, arguments: &str) -> String {
    let image = unique("lab.test/committed");
    docker(["commit", "--pause=true", name, &image]).ok();
    let list = format!("find {arguments} | sort | xargs stat -c '%n %u:%g %a'");
    let as_root = Run::image(&image).control().flags(["--user=0"]);
    as_root.sh(&list).ok()
}

fn committed_work(container: &Container) -> String {
    let places = "/app /opt /private /root/file /tmp /var/tmp /var/lib/service /etc/group /bin/sh";
    committed(&container.name, places)
}

#[test]
fn a_stopped_container_has_the_owners_that_runc_gives() {
    let run = Run::image(&IMAGE);
    let after = |run: &Run| {
        let ended = run.sh(WORK);
        ended.ok();
        committed_work(&ended.container)
    };
    let expected = after(&run.control());
    assert!(expected.contains("/app/setuid 0:0 4755"), "{expected}");
    assert_eq!(after(&run), expected);
    for profile in ["coding", "benchmark"] {
        let profile = Profile::new(format!("extends = '{profile}'"));
        assert_eq!(after(&run.clone().profile(&profile)), expected);
    }
}

#[test]
fn a_writable_image_keeps_nothing_of_the_sandbox_users() {
    let scratch = Scratch::new();
    let run = Run::image(&IMAGE).volume(scratch.write("file", ""), "/etc/mounted");
    let ended = run
        .profile(&Profile::new("extends = 'coding'"))
        .sh(&format!("{WORK} && touch /var/mail/new"));
    ended.ok();
    let its_own = r"/ -xdev \( -user 65532 -o -group 65532 \)";
    assert_eq!(
        committed(&ended.container.name, its_own),
        "/app/sandboxs 65532:65532 644"
    );
}

#[test]
fn work_goes_on_after_a_commit_and_after_a_restart() {
    const MORE: &str =
        "echo b | tee -a edited theirs/old new/deep/file /opt/env/a/b/large /tmp/file >/dev/null";
    let history = |run: &Run| {
        let container = run.start();
        container.exec(WORK).ok();
        let mut images = Vec::new();
        // No cgroup is delegated to the lab's user, so nothing of its can be paused.
        if !Engine::current().is_rootless() {
            images.push(committed_work(&container));
            container.exec(MORE).ok();
        }
        container.docker(&["restart", "-t", "0"]).ok();
        container.exec(&format!("{MORE} && touch later")).ok();
        container.docker(&["stop", "-t", "0"]).ok();
        images.push(committed_work(&container));
        images
    };
    let run = Run::image(&IMAGE);
    assert_eq!(history(&run), history(&run.control()));
}

#[test]
fn a_symlink_and_a_fifo_are_still_the_users_after_a_restart() {
    let container = Run::image(&IMAGE).flags(["--user=1234:1235"]).start();
    let make = "mkfifo /tmp/fifo theirs/fifo && ln -s old /tmp/link";
    container.exec(make).ok();
    container.docker(&["restart", "-t", "0"]).ok();
    let owners = container.exec("stat -c %u:%g /tmp/fifo theirs/fifo /tmp/link | uniq");
    assert_eq!(owners.ok(), "1234:1235");
}

#[test]
fn owners_outlast_a_change_of_profile_and_of_sandbox_user() {
    let profile = Profile::new("");
    let run = Run::image(&IMAGE);
    let container = run.clone().profile(&profile).start();
    container.exec(WORK).ok();
    container.docker(&["stop", "-t", "0"]).ok();
    let expected = committed_work(&container);
    let changed = "extends = 'coding'\nprocess.user = '4321:4321'";
    fs::write(profile.path(), changed).unwrap();
    container.docker(&["start"]).ok();
    let edit = "id -u && echo b >>edited && echo b >>new/deep/file";
    assert_eq!(container.exec(edit).ok(), "4321");
    container.docker(&["stop", "-t", "0"]).ok();
    assert_eq!(committed_work(&container), expected);
}

#[test]
fn all_of_another_users_large_working_directory_can_be_edited_under_coding() {
    let image = build_image(&format!(
        "FROM {BUSYBOX}\nRUN mkdir -p /app/a/b && cd /app/a/b && touch $(seq 200) && chown -R 1000:1000 /app\nWORKDIR /app"
    ));
    let run = Run::image(&image).profile(&Profile::new("extends = 'coding'"));
    let ended = run.sh("echo a >>a/b/7");
    ended.ok();
    let edited = committed(&ended.container.name, "/app/a/b/7");
    assert_eq!(edited, "/app/a/b/7 1000:1000 644");
}

#[test]
fn a_new_file_is_its_directorys_owners_unless_everybody_may_write_there() {
    let after = |flags: [&str; 2], script: &str, places: &str| {
        let ended = Run::image(&IMAGE).flags(flags).sh(script);
        ended.ok();
        committed(&ended.container.name, &format!("{places} -type f"))
    };
    assert_eq!(
        after(
            ["--user=1234", "--workdir=/app"],
            "touch theirs/new /tmp/new",
            "/tmp /app/theirs/new"
        ),
        "/app/theirs/new 1000:1001 644\n/tmp/new 1234:0 644\n/tmp/old 0:0 644"
    );
    assert_eq!(
        after(
            ["--user=1234:1235", "--workdir=/srv"],
            "touch cache/new && echo a >>cache/old",
            "/srv"
        ),
        "/srv/cache/new 1234:1235 644\n/srv/cache/old 0:0 666"
    );
}
