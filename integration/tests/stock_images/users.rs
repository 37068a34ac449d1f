//! The image's own users, and what it gave to root.

use agentrt_integration::{BUSYBOX, Profile, Run, STOCK, Scratch, agentrt, json};

use crate::{derived, works_as_under_runc};

#[test]
fn what_the_image_gave_through_roots_group_is_usable() {
    let run = derived(
        BUSYBOX,
        "RUN mkdir -p /opt/app/settings /opt/app/data && echo a >/opt/app/settings/file && echo b >/opt/app/data/file \\
 && chmod -R u=rwX,g=rwX,o= /opt/app && echo root >/alone && chmod 600 /alone
WORKDIR /opt/app/data
USER 1001",
    );
    works_as_under_runc(
        &run,
        "echo c >>file; cat ../settings/file file; cat /alone 2>/dev/null; true",
        "a\nb\nc",
    );
    assert_eq!(run.sh("id -u; id -G").ok(), "1001\n65532");
}

#[test]
fn what_the_image_gave_to_root_alone_is_usable_and_still_read_only() {
    let run = derived(
        BUSYBOX,
        "RUN printf '#!/bin/sh\\nexec \"$@\"' >/entry && chmod 744 /entry && mkdir -m 700 /private && echo a >/private/file
ENTRYPOINT [\"/entry\"]",
    );
    works_as_under_runc(&run, "cat /private/file", "a");
    run.sh("echo b >/private/file")
        .fails()
        .says("Read-only file system");
}

/// As the devcontainers CLI starts one: as root, with no working directory.
fn dev_container(project: &Scratch) -> Run {
    derived(STOCK, "RUN useradd -m -u 1000 -G sudo dev && echo old >/home/dev/.private && chown dev /home/dev/.private && chmod 600 /home/dev/.private")
        .volume(project, "/workspaces/project")
}

#[test]
fn an_exec_as_a_user_of_the_image_has_its_home_and_the_workspace() {
    let script = "cd /workspaces/project && echo $HOME >>~/.private && echo new >>file && cat ~/.private && id -un &&
        git init -q . && git status --short";
    let expected = "old\n/home/dev\ndev\n?? file";
    for profile in ["default", "coding", "benchmark"] {
        let project = Scratch::new();
        project.write("file", "old\n");
        let container = dev_container(&project)
            .profile(&Profile::new(format!("extends = '{profile}'")))
            .start();
        assert_eq!(
            container
                .exec_with(&["-u", "dev"], &["sh", "-c", script])
                .ok(),
            expected
        );
        container.exec("echo first >>/workspaces/project/file").ok();
        let walls = container.exec_with(
            &["-u", "dev"],
            &["grep", "-E", "^(CapEff|NoNewPrivs)", "/proc/self/status"],
        );
        assert_eq!(walls.ok(), "CapEff:\t0000000000000000\nNoNewPrivs:\t1");

        container.docker(&["kill"]).ok();
        container.log().has(json!({"kind": "exit"}));
        assert_eq!(project.read("file"), "old\n");
        agentrt(["apply", container.id(), "file"])
            .dir(&project)
            .ok();
        assert_eq!(project.read("file"), "old\nnew\nfirst\n");
    }

    let project = Scratch::new();
    project.write("file", "old\n");
    project.chown(1000);
    let control = dev_container(&project).control().start();
    assert_eq!(
        control
            .exec_with(&["-u", "dev"], &["sh", "-c", script])
            .ok(),
        expected
    );
}
