//! The real apk installs real packages, with their scripts and triggers, as a pretended root.
//!
//! Engines: docker-28
//! Needs: alpine
//! Long: its image comes from a large download

use agentrt_integration::mock::Archive;
use agentrt_integration::{ALPINE, Profile, Run, build_image};

/// Alpine as `user`, with the repository as its only source.
fn alpine(user: &str, profile: &str) -> (Archive, Run) {
    let archive = Archive::of("/opt/lab/alpine/srv/packages");
    let host = &archive.0.name;
    let image = build_image(&format!(
        "FROM {ALPINE}
        RUN adduser -D dev && echo 'ndx http://{host}/Packages.adb' >/etc/apk/repositories
        USER {user}"
    ));
    let profile = Profile::new(format!("extends = '{profile}'\nnetwork.allow = ['{host}']"));
    (archive, Run::image(&image).profile(&profile))
}

/// The script of dhcpcd adds a user, and the trigger of ca-certificates builds the bundle.
const INSTALL: &str = "apk add --quiet --no-cache ca-certificates curl dhcpcd";
const USE: &str = "curl --version | cut -c -4 | head -n 1; id -un dhcpcd; apk info --installed curl
    grep -c -m 1 BEGIN /etc/ssl/certs/ca-certificates.crt";
const WORKS: &str = "curl\ndhcpcd\ncurl\n1";

#[test]
fn sudo_installs_packages_for_root_and_for_a_user() {
    for user in ["root", "dev"] {
        let (_archive, run) = alpine(user, "coding");
        run.sh("curl").fails().says("not found");
        assert_eq!(run.sh(&format!("sudo {INSTALL} && {USE}")).ok(), WORKS);
    }
}

#[test]
fn the_default_profile_installs_nothing_and_names_the_cure() {
    let (_archive, run) = alpine("root", "default");
    assert_eq!(run.control().sh(&format!("{INSTALL} && {USE}")).ok(), WORKS);
    run.sh(INSTALL).fails().says("Read-only file system");
    run.sh(&format!("sudo {INSTALL}")).fails().says("coding");
}

#[test]
fn a_pretended_root_has_the_results_of_the_real_one() {
    let (_archive, run) = alpine("root", "benchmark");
    // The audit names the directories that are mounts, and the bundle, which has the session's authority.
    let script = format!(
        "set -e; {INSTALL} sudo openrc ifupdown-ng e2fsprogs-extra; {USE}
        stat -c '%n %U:%G %a' /usr/bin/sudo /etc/sudoers /sbin/dhcpcd /etc/shadow
        apk audit --system --check-permissions | grep -v -e '/$' -e ca-certificates.crt || true
        apk fix --quiet --no-cache --reinstall busybox musl
        apk del --quiet curl; test -e /usr/bin/curl || echo gone
        adduser -D app; su app -c 'id -un; touch ~/own; stat -c %U ~/own'"
    );
    let control = run.control().sh(&script).ok();
    assert!(control.starts_with(WORKS), "{control}");
    assert!(control.ends_with("gone\napp\napp"), "{control}");
    assert_eq!(run.sh(&script).ok(), control);
}

#[test]
fn services_run_as_their_users() {
    let (_archive, run) = alpine("root", "benchmark");
    let script = r#"set -e; apk add --quiet --no-cache openrc ifupdown-ng; adduser -D app
        await() { for try in $(seq 300); do [ -s $1 ] || sleep 0.1; done; cat $1; }
        printf '%s\n' '#!/bin/sh' 'id -un >/tmp/service; sleep 600' | install /dev/stdin /usr/bin/serve
        printf '%s\n' '#!/sbin/openrc-run' 'command=/usr/bin/serve command_user=app' \
            'command_background=true pidfile=/run/serve.pid' | install /dev/stdin /etc/init.d/serve
        mkdir -p /run/openrc; touch /run/openrc/softlevel; rc-service serve start >/dev/null 2>&1; await /tmp/service
        for user in app dev root; do echo "@reboot id -un >/tmp/$user" | crontab -u $user -; done
        crond; await /tmp/app; await /tmp/dev; await /tmp/root
        syslogd -O /tmp/log; await /tmp/log >/dev/null; logger hello; until grep -o hello /tmp/log; do sleep 0.1; done
        LD_PRELOAD=/usr/lib/libz.so.1 id -u"#;
    for run in [run.control(), run] {
        assert_eq!(run.sh(script).ok(), "app\napp\ndev\nroot\nhello\n0");
    }
}

#[test]
fn the_images_own_sudo_is_replaced_by_its_path_too() {
    let (_archive, run) = alpine("dev", "coding");
    let script = "sudo apk add --quiet --no-cache sudo; /usr/bin/sudo id -u; env PATH=/usr/bin:/bin sudo id -u";
    assert_eq!(run.sh(script).ok(), "0\n0");
}
