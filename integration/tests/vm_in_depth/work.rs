//! Real work in a guest.

use agentrt_integration::mock::{Repositories, Site, trusting_toolbox};
use agentrt_integration::{Profile, Scratch, agentrt, json, sh};

use crate::{busybox, in_a_vm};

#[test]
fn a_clone_an_edit_a_build_and_a_commit_come_out_whole() {
    let repositories = Repositories::create();
    let site = Site::start().answering(move |request| repositories.over_http(request));
    let profile = Profile::allowing(&[&site.name]);
    let project = Scratch::new();
    let script = format!(
        r#"set -e; git clone -q https://{}/{} project; cd project
           echo 'int puts(const char *); int main(void) {{ return puts("built") < 0; }}' >hello.c
           make -s hello; ./hello; git add hello.c
           git -c user.name=t -c user.email=t@example.test commit -qm 'Say hello'"#,
        site.name,
        Repositories::PATH
    );
    let run = in_a_vm(trusting_toolbox()).profile(&profile);
    let guest = run.volume(&project, "/work").workdir("/work").sh(&script);
    assert_eq!(guest.ok(), "built");
    guest
        .log()
        .has(json!({"kind": "exec", "argv": ["./hello"], "cwd": "/work/project"}));
    agentrt(["diff", guest.id()]).run().says("project/hello.c");
    agentrt(["apply", guest.id()]).ok();
    let check = "cd project; git() { command git -c safe.directory='*' \"$@\"; }; git fsck && git log -1 --format=%s && git status --porcelain";
    assert_eq!(sh(check).dir(&project).ok(), "Say hello\n?? hello");
}

/// virtiofsd needs a descriptor for each file that the guest has in its cache.
#[test]
fn a_tree_of_more_files_than_the_host_has_descriptors_is_read_whole() {
    let project = Scratch::new();
    sh("for d in $(seq 30); do mkdir $d; (cd $d; seq 300 | xargs touch); done")
        .dir(&project)
        .ok();
    let script =
        "ulimit -n 4000; agentrt sandbox --isolation vm -- sh -c 'find . -type f -size 0 | wc -l'";
    let run = sh(script).dir(&project).run();
    run.never_says("Too many open files");
    assert_eq!(run.ok(), "9000");
}

#[test]
fn a_server_on_the_guests_loopback_is_reached_from_outside_and_by_a_joiner() {
    let profile = Profile::new("network.ports = [8001]");
    let server = busybox()
        .profile(&profile)
        .flags(["--publish=127.0.0.1::8001"])
        .start();
    server
        .exec("seq 500000 >/tmp/page; httpd -p 127.0.0.1:8001 -h /tmp; httpd -p [::1]:9000 -h /tmp")
        .ok();
    let address = agentrt_integration::docker(["port", &server.name, "8001"]).ok();
    assert_eq!(
        sh(&format!("curl -fsS http://{address}/page | tail -1")).ok(),
        "500000"
    );

    let joiner = busybox()
        .profile(&profile)
        .flags([format!("--network=container:{}", server.name)]);
    assert_eq!(
        joiner
            .sh("wget -Y off -qO- http://localhost:9000/page | tail -1")
            .ok(),
        "500000"
    );
}
