//! Where the kernel cannot idmap an overlay, the image's files are handed over by chown.
//!
//! Engines: guest-6.1
//! Long: it builds an image in an emulated guest

use agentrt_integration::{BUSYBOX, Profile, Run, Scratch, build_image, json};

#[test]
fn prefixes_entry_points_and_other_users_still_work() {
    let image = build_image(&format!(
        r#"FROM {BUSYBOX}
RUN mkdir -p /opt/conda/bin /opt/conda/conda-meta /opt/conda/lib/deep /home/dev && cd /opt/conda \
 && touch conda-meta/history lib/deep/file && printf '#!/bin/sh\nexec "$@"' >/entry && chmod 744 /entry \
 && echo dev:x:1000:1000::/home/dev:/bin/sh >>/etc/passwd && touch /home/dev/.history && chown -R 1000 /home/dev
ENV PATH=/opt/conda/bin:/bin
ENTRYPOINT ["/entry"]"#
    ));
    let project = Scratch::new();
    let run = Run::image(&image).volume(&project, "/workspaces/project");
    let container = run.start();
    let start = container.log().has(json!({"kind": "start"}));
    assert!(start["notes"].to_string().contains("by chown"), "{start}");

    let install = "cd /opt/conda; stat -c %u lib/deep/file; echo a >>conda-meta/history && echo a >new && mv -f new lib/deep/file";
    assert_eq!(container.exec(install).ok(), "0");
    let as_dev = "echo a >>~/.history && echo a >/workspaces/project/file && id -un";
    assert_eq!(
        container
            .exec_with(&["-u", "dev"], &["sh", "-c", as_dev])
            .ok(),
        "dev"
    );

    let add_a_user = "sudo sh -c 'echo a >>/etc/group && touch /bin/new'";
    container.exec(add_a_user).fails();
    let coding = run.profile(&Profile::new("extends = 'coding'"));
    coding.sh(add_a_user).ok();
    let in_the_image = coding.workdir("/opt/conda/lib");
    in_the_image.sh("echo a >>deep/file").ok();
}
