//! The system's package manager, and its services. `debian_packages` has twenty more.

use agentrt_integration::mock::Archive;
use agentrt_integration::{DEBIAN, Profile, Run, STOCK, build_image};

use crate::{under, works_as_for_root};

#[test]
fn sudo_installs_a_package_for_root_and_for_a_user() {
    let archive = Archive::start();
    let profile = Profile::new(format!(
        "extends = 'coding'\nnetwork.allow = ['{}']",
        archive.0.name
    ));
    for user in ["root", "dev"] {
        let image = build_image(&format!(
            "FROM {DEBIAN}\nRUN useradd -m dev && {}\nUSER {user}",
            archive.configure()
        ));
        let run = Run::image(&image).profile(&profile);
        let install =
            "apt-get -qq update && $SUDO apt-get -qq install -y jq ca-certificates >/dev/null";
        run.sh(install).fails().says("dpkg");
        let container = run.start();
        container.exec(&format!("SUDO=sudo; sudo {install}")).ok();
        assert_eq!(container.exec("jq -n 6*7").ok(), "42");

        // The bundle that the package has built has the session's authority, and only the present one.
        let bundle = "/etc/ssl/certs/ca-certificates.crt";
        let count = format!(
            "grep -cF \"$(sed -n 2p /dev/agentrt/ca.pem)\" {bundle}; grep -c BEGIN {bundle}"
        );
        let before = container.exec(&count).ok();
        assert!(before.starts_with("1\n"), "{before}");
        container.docker(&["restart", "-t", "0"]).ok();
        assert_eq!(container.exec(&count).ok(), before);
    }
}

#[test]
fn services_of_the_image_start_and_stop() {
    let script = "for service in postgresql redis-server nginx; do service $service start >/dev/null 2>&1; done
        su postgres -c 'psql -Atc \"select current_user\"' 2>/dev/null; redis-cli ping; curl -so /dev/null -w '%{http_code}\n' localhost
        stat -c %U /proc/$(pgrep redis-server)
        for service in postgresql redis-server nginx; do service $service stop >/dev/null 2>&1; done
        while pgrep 'postgres|nginx' >/dev/null; do sleep 0.1; done";
    works_as_for_root(
        &Run::image(STOCK).flags(["--init"]),
        script,
        "postgres\nPONG\n200\nredis",
    );

    let with_sudo = "sudo service postgresql start >/dev/null && cd / && sudo -u postgres psql -Atc 'select 42'";
    assert_eq!(under("coding", &Run::image(STOCK)).sh(with_sudo).ok(), "42");
}

/// SWE-agent uploads a repository so, and Inspect its files, where the image has no working directory.
#[test]
fn a_harness_can_put_its_files_anywhere() {
    let script = "mkdir /project && echo a >/project/file && chown -R root:root /project && echo b >file && cat /file";
    Run::image(DEBIAN)
        .sh(script)
        .fails()
        .says("Read-only file system");
    works_as_for_root(&Run::image(DEBIAN), script, "b");
}
