//! Pretending root under Podman, with and without a real one.
//!
//! Engines: podman-5 podman-4-rootless podman-5-rootless
//! Needs: debian archive

use agentrt_integration::mock::Archive;
use agentrt_integration::{DEBIAN, Profile, Run, docker, sh};

#[test]
fn packages_install_and_users_change() {
    sh("tar -C /opt/lab/debian -cf /var/tmp/debian.tar .").ok();
    docker(["import", "-q", "/var/tmp/debian.tar", DEBIAN]).ok();
    let archive = Archive::start();
    let script = format!(
        "{} && apt-get -qq update && apt-get -qq install -y redis-server >/dev/null 2>&1 && useradd -m dev &&
         service redis-server start >/dev/null 2>&1; su - dev -c 'id -un; redis-cli ping'; grep CapEff /proc/self/status",
        archive.configure()
    );
    let under = |profile: &str| {
        let settings = format!(
            "extends = '{profile}'\nnetwork.allow = ['{}']",
            archive.0.name
        );
        Run::image(DEBIAN).profile(&Profile::new(settings))
    };
    let expected = "dev\nPONG\nCapEff:\t0000000000000000";
    assert_eq!(under("benchmark").sh(&script).ok(), expected);
    assert_eq!(
        under("coding").run(&["sudo", "sh", "-c", &script]).ok(),
        expected
    );
    under("default").sh(&script).says("Read-only file system");

    // Another user of the image is another name for the same one.
    let container = under("default").start();
    container.exec("touch /root/file").ok();
    let as_another = container.exec_with(
        &["-u", "daemon"],
        &["sh", "-c", "id -un; echo a >>/root/file"],
    );
    assert_eq!(as_another.ok(), "daemon");
}
