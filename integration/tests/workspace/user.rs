//! The sandbox user is a real one, whatever the image has.

use agentrt_integration::{BUSYBOX, Run, build_image, idmaps_overlays, sh};

const SETTLED_IN: &str = "set -e; whoami; id -gn; hostname -i >/dev/null
    for dir in $HOME /tmp /var/tmp; do cp /bin/busybox $dir/true; $dir/true; done; echo $HOME";

fn derived(steps: &str) -> Run {
    Run::image(&build_image(&format!("FROM {BUSYBOX}\n{steps}")))
}

#[test]
fn roots_place_is_taken_by_a_named_user_with_roots_home() {
    let run = derived("RUN echo dot >/root/.profile; chmod 700 /root");
    let seen = run.sh(&format!("{SETTLED_IN}; cat ~/.profile")).ok();
    assert_eq!(seen, "sandbox\nsandbox\n/root\ndot");
}

#[test]
fn an_image_with_no_passwd_and_no_tmp_works() {
    let run = derived("RUN rm -rf /etc/passwd /etc/group /tmp /var/tmp /root");
    assert_eq!(run.sh(SETTLED_IN).ok(), "sandbox\nsandbox\n/root");
    run.control().sh("whoami").fails();
}

#[test]
fn an_images_own_user_is_kept() {
    let run = derived(
        "RUN echo app:x:1234:1234::/home/app:/bin/sh >>/etc/passwd; echo app:x:1234: >>/etc/group; \
         mkdir -p /home/app; chown app:app /home/app\nUSER app",
    );
    let seen = run.sh(&format!("{SETTLED_IN}; id -u")).ok();
    assert_eq!(seen, "app\napp\n/home/app\n1234");
    let nameless = Run::busybox().flags(["-u", "4321:4321"]).sh(SETTLED_IN);
    assert_eq!(nameless.ok(), "sandbox\nsandbox\n/home/sandbox");
}

#[test]
fn variables_that_the_image_or_the_user_set_stay() {
    let run = derived("ENV NPM_CONFIG_PREFIX=/tmp/npm").env("PIP_BREAK_SYSTEM_PACKAGES", "0");
    let seen = run
        .sh("echo $NPM_CONFIG_PREFIX $PIP_BREAK_SYSTEM_PACKAGES")
        .ok();
    assert_eq!(seen, "/tmp/npm 0");
}

/// Starts a container on an `/app` that `owners` has dealt out, and edits all of it. Gives how many
/// entries the start alone changed, and whether the directory is an idmapped mount.
fn take_over(owners: &str) -> (usize, bool) {
    let steps = format!("RUN mkdir -p /app/d; touch /app/f /app/d/g; {owners}\nWORKDIR /app");
    let container = derived(&steps).start();
    let changed = container.docker(&["diff"]).ok();
    let mounts = sh(&format!(
        "grep ' /app ' /proc/{}/mountinfo",
        container.inspect(".State.Pid")
    ));
    container
        .exec("echo 1 | tee -a f d/g d/new && chmod 600 f d/g && rm -r d")
        .ok();
    (
        changed.matches(" /app/").count(),
        mounts.ok().contains("idmapped"),
    )
}

#[test]
fn a_directory_with_one_owner_is_handed_over_by_idmap_if_the_kernel_can() {
    let expected = match idmaps_overlays() {
        true => (0, true),
        false => (3, false),
    };
    assert_eq!(take_over("true"), expected);
}

#[test]
fn a_directory_with_several_is_handed_over_by_chown() {
    assert_eq!(take_over("chown -R 1000:1000 /app/d"), (3, false));
}
