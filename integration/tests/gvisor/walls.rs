//! What runsc leaves open by itself.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;

use agentrt_integration::{Bundle, DEBIAN, Profile, Run, Scratch, json, sh};
use syscalls::Sysno;

use crate::{busybox, on_gvisor, under_runsc};

#[test]
fn no_process_of_gvisors_is_the_hosts_root_or_can_become_another_user() {
    let users_of = |run: Run| {
        let container = run.start();
        container.exec_with(&["-d"], &["sleep", "3600"]).ok();
        let procs = format!(
            "/sys/fs/cgroup/pids/docker/{0}/cgroup.procs /sys/fs/cgroup/docker/{0}/cgroup.procs",
            container.id()
        );
        // A process that has just exited has no files.
        let each = "for pid in $(cat $procs); do";
        let script = format!(
            "procs='{procs}'; {each} awk '/^Uid/ {{print $2, $3}}' /proc/$pid/status; done | sort -u"
        );
        let maps = format!(
            "procs='{procs}'; {each} grep -qa runsc /proc/$pid/cmdline && xargs </proc/$pid/uid_map; done | sort -u"
        );
        (sh(&script).run().stdout, sh(&maps).run().stdout)
    };
    assert_eq!(users_of(under_runsc(&Run::busybox())).0, "0 0\n");
    assert_eq!(
        users_of(busybox()),
        ("65532 65532\n".into(), "0 65532 1\n".into())
    );
}

#[test]
fn the_filter_has_its_own_errnos_in_run_and_exec() {
    let calls = format!(
        "probe syscall {} {} {},268435456 999",
        Sysno::ptrace.id(),
        Sysno::clone3.id(),
        Sysno::unshare.id()
    );
    let control = under_runsc(&Run::busybox()).start().exec(&calls).ok();
    assert_eq!(control, "ok\nEINVAL\nok\nENOSYS");
    for seen in [
        busybox().sh(&calls).ok(),
        busybox().start().exec(&calls).ok(),
    ] {
        assert_eq!(seen, "EPERM\nENOSYS\nEPERM\nENOSYS");
    }
    let thread = "import threading; threading.Thread(target=print, args=['started']).start()";
    assert_eq!(
        on_gvisor(Run::toolbox())
            .run(&["python3", "-c", thread])
            .ok(),
        "started"
    );
}

#[test]
fn no_annotation_opens_the_way_to_a_socket_of_the_host() {
    let dir = Scratch::new();
    let through = Profile::new(format!("filesystem.write_through = [{:?}]", dir.str()));
    let run = Run::busybox()
        .volume(&dir, "/data")
        .flags(["--annotation=dev.gvisor.flag.host-uds=all"]);
    let control = under_runsc(&run).start();
    let guarded = on_gvisor(run.profile(&through)).start();
    // Staging would have covered one that was there at the start.
    let _listener = UnixListener::bind(dir.join("socket")).unwrap();
    sh("chmod 777 socket").dir(&dir).ok();
    assert_eq!(control.exec("probe connect /data/socket").ok(), "ok");
    guarded
        .exec("probe connect /data/socket")
        .says("ECONNREFUSED");
    guarded
        .log()
        .has(json!({"kind": "rewrite", "path": "annotations[dev.gvisor.flag.host-uds]"}));
}

#[test]
fn the_kernels_own_files_stay_as_they_are() {
    let script = "touch /dev/new && echo 1 >/proc/sys/kernel/yama/ptrace_scope";
    under_runsc(&Run::busybox()).sh(script).ok();
    for script in script.split(" && ") {
        busybox().sh(script).fails().says("Read-only file system");
        busybox()
            .start()
            .exec(script)
            .fails()
            .says("Read-only file system");
    }
}

#[test]
fn a_pretended_root_leaves_no_file_of_roots() {
    let script = "cp /bin/probe /work/program && chmod 4755 /work/program";
    let [open, held] = [(); 2].map(|()| Scratch::new());
    under_runsc(&Run::busybox().volume(&open, "/work"))
        .sh(script)
        .ok();
    let planted = fs::metadata(open.join("program")).unwrap();
    assert_eq!((planted.uid(), planted.mode() & 0o4000), (0, 0o4000));

    let profile = Profile::new("extends = 'benchmark'");
    let run = on_gvisor(Run::image(DEBIAN))
        .profile(&profile)
        .volume(&held, "/work")
        .workdir("/work");
    let finished = run.sh(&format!(
        "id -u; gosu daemon id -u; {}",
        script.replace("probe", "true")
    ));
    assert_eq!(finished.ok(), "0\n1");
    let stored = format!(
        "stat -c %u /var/lib/agentrt/sessions/{}/workspace/*/upper/program",
        finished.id()
    );
    assert_eq!(sh(&stored).ok(), "65532");
}

#[test]
fn an_exec_as_another_user_has_that_name_and_can_write() {
    let work = Scratch::new();
    let container = busybox().volume(&work, "/work").workdir("/work").start();
    let exec = container.exec_with(
        &["--user=1234:77"],
        &["sh", "-c", "touch f; id -u; stat -c %u:%g f"],
    );
    assert_eq!(exec.ok(), "1234\n1234:77");
}

#[test]
fn a_further_group_gives_its_rights() {
    let data = Scratch::new();
    data.write("shared", "text");
    sh("chmod 755 . && chown 4000:4001 shared && chmod 640 shared")
        .dir(&data)
        .ok();
    let run = busybox().volume(&data, "/data").flags(["--user=1000"]);
    run.sh("cat /data/shared").fails().says("Permission denied");
    let member = run.flags(["--group-add=4001"]);
    assert_eq!(member.sh("cat /data/shared").ok(), "text");
    assert_eq!(member.start().exec("cat /data/shared").ok(), "text");

    let mut bundle = Bundle::new("exec sleep 3600").under("agentrt-gvisor");
    bundle.config["process"]["user"] = json!({"uid": 1000, "gid": 1000, "additionalGids": [4001]});
    bundle.push(
        "/mounts",
        json!({"type": "bind", "source": data.str(), "destination": "/data"}),
    );
    bundle.start();
    bundle.exec("cat /data/shared").ok();
    let without = bundle
        .verb(&["exec", "--user", "1000:1000"])
        .args(["cat", "/data/shared"]);
    without.run().fails().says("Permission denied");
}

#[test]
fn a_path_that_gvisor_would_not_mask_is_refused() {
    for key in ["maskedPaths", "readonlyPaths"] {
        let mut bundle = Bundle::new("true").under("agentrt-gvisor");
        bundle.run().ok();
        bundle.push(&format!("/linux/{key}"), json!("/proc/../etc/passwd"));
        bundle
            .run()
            .fails()
            .says(&format!("refused /proc/../etc/passwd in linux.{key}"));
    }
}

#[test]
fn a_pretended_root_stays_one_after_an_exec_and_beside_a_limit_on_data() {
    let profile = Profile::new("extends = 'benchmark'");
    let run = on_gvisor(Run::image(DEBIAN))
        .profile(&profile)
        .flags(["--ulimit=data=1000000000"]);
    let container = run.start_sh("until test -e /tmp/seen; do sleep 0.1; done; id -u; id -g");
    container.exec_with(&["-d"], &["touch", "/tmp/seen"]).ok();
    container.wait();
    assert_eq!(container.docker(&["logs"]).ok(), "0\n0");
}
