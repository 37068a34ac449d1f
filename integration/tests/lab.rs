//! The lab itself, with runc alone: when these fail, the fault is not agentrt's.
//!
//! Engines: docker-28
//! Needs: toolbox

use agentrt_integration::mock::{self, Site};
use agentrt_integration::{Run, Scratch, build_image, sh};

#[test]
fn a_container_reaches_a_mock_by_name() {
    let site = Site::start();
    let container = Run::busybox().control().start();
    let page = container.exec(&format!("wget -qO- http://{}/page", site.name));
    assert_eq!(page.ok(), Site::GREETING);
    assert_eq!(site.requests()[0].uri(), "/page");
    assert!(mock::dns::was_asked(&site.name));
}

#[test]
fn the_toolbox_can_be_built_on_and_trusts_a_mock_when_told() {
    let (site, files) = (Site::start(), Scratch::new());
    files.write("ca.pem", mock::authority_pem());
    let image =
        build_image("FROM lab.test/toolbox:1\nRUN echo cacert=/files/ca.pem >/root/.curlrc");
    let run = Run::image(&image).volume(&files, "/files").control();
    assert_eq!(
        run.sh(&format!("curl -sS https://{}/", site.name)).ok(),
        Site::GREETING
    );
}

#[test]
fn commands_get_input_a_terminal_and_an_ordinary_user() {
    assert_eq!(sh("cat").stdin("text").ok(), "text");
    assert_eq!(sh("stty size </dev/tty").tty().ok(), "24 80");
    assert_eq!(
        sh("id").as_user().ok(),
        "uid=1500(lab) gid=1500(lab) groups=1500(lab)"
    );
}
