//! The rewrites and the refusals, one by one.

use agentrt_harden::{Engine, MountKind, Outer, harden_exec};
use agentrt_policy::Secret;
use serde_json::{Value, json};

use crate::host::{Host, bind, spec, variable};

fn kind_at(host: &Host, spec: &Value, destination: &str) -> Option<MountKind> {
    host.checked(spec).unwrap();
    let hardened = host.harden(spec).unwrap();
    let mut mounts = hardened.mounts().mounts.iter();
    mounts
        .find(|it| it.destination.to_str() == Some(destination))
        .map(|it| it.kind.clone())
}

#[test]
fn doors_are_refused_by_name_and_in_words_that_mean_status_125() {
    let mounting = |source, destination| spec(&[("/mounts", json!([bind(source, destination)]))]);
    let joining = |kind| {
        spec(&[(
            "/linux/namespaces",
            json!([{"type": kind, "path": "/proc/9/ns/x"}]),
        )])
    };
    let cases = [
        (mounting("/srv/docker.sock", "/s"), "socket"),
        (mounting("/", "/host"), "host's root"),
        (mounting("/proc/1", "/p"), "host's /proc"),
        (mounting("/sys", "/sys"), "host's /sys"),
        (mounting("/disguised/run", "/r"), "host's /run"),
        (mounting("/home/me/.ssh/config.d", "/k"), "credential"),
        (mounting("/home/me/.config/gh", "/k"), "credential"),
        (mounting("/home/me/.env.local", "/k"), "credential"),
        (mounting("/var/lib/agentrt/sessions", "/k"), "sessions"),
        (mounting("/srv/a.txt", "/proc/cpuinfo"), "/proc/cpuinfo"),
        (mounting("/srv/missing", "/m"), "nothing is there"),
        (
            spec(&[("/mounts", json!([{"type": "nfs", "destination": "/n"}]))]),
            "nfs",
        ),
        (joining("pid"), "pid namespace"),
        (joining("ipc"), "ipc namespace"),
        (joining("mount"), "mnt namespace"),
        (
            spec(&[("/process/user/uid", json!(u32::MAX))]),
            "4294967295",
        ),
        (spec(&[("/process/args", json!([]))]), "give a command"),
        (spec(&[("/process/env", json!(["hunter2"]))]), "NAME=value"),
        (
            spec(&[("/process/selinuxLabel", json!("a:b:c"))]),
            "label=disable",
        ),
        (
            spec(&[("/linux/sysctl", json!({"kernel.core_pattern": "|/x"}))]),
            "core_pattern",
        ),
        (
            spec(&[("/linux/sysctl", json!({"net/../vm/drop_caches": "1"}))]),
            "drop_caches",
        ),
    ];
    for (spec, expected) in cases {
        let message = Host::default().harden(&spec).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
        for phrase in [
            "no such file",
            "permission denied",
            "not found",
            "is a directory",
            "hunter2",
        ] {
            assert!(!message.to_lowercase().contains(phrase), "{message}");
        }
    }
    assert!(
        Host::default()
            .checked(&mounting("/home/me/.env.example", "/e"))
            .is_ok()
    );
}

#[test]
fn a_mount_is_classified_by_its_source() {
    let mut host = Host {
        engine: Engine::Kubernetes { pause: false },
        pod: Some("uid".into()),
        ..Host::default()
    };
    host.profile.filesystem.write_through = vec!["/srv/out".parse().unwrap()];
    let kind = |source: &str, at| {
        let spec = spec(&[
            ("/mounts", json!([bind(source, at)])),
            ("/process/cwd", json!("/work/src")),
        ]);
        format!("{:?}", kind_at(&host, &spec, at))
    };
    let anonymous = format!("/volumes/{}/_data", "a".repeat(64));
    for (source, at, expected) in [
        ("/home/me/repo", "/work", "Workspace"),
        ("/home/me/repo", "/workspace", "Workspace"),
        ("/home/me/repo", "/data", "ReadOnly"),
        ("/home/me/a.txt", "/workspace", "ReadOnlyFile"),
        ("/srv/out/run", "/work", "WriteThrough"),
        ("/srv/outside", "/data", "ReadOnly"),
        (&anonymous, "/workspace", "Workspace"),
        (&anonymous, "/data", "Private"),
        (
            "/k/pods/uid/volumes/kubernetes.io~projected/role-token",
            "/role",
            "None",
        ),
        ("/dev/shm", "/dev/shm", "Tmpfs"),
        ("/home/me/shm", "/dev/shm", "Tmpfs"),
        (
            "/k/pods/uid/volumes/kubernetes.io~empty-dir/x",
            "/data",
            "writable: true",
        ),
        (
            "/k/pods/other/volumes/kubernetes.io~empty-dir/x",
            "/data",
            "ReadOnly",
        ),
        (
            "/k/pods/uid/volumes/kubernetes.io~configmap/x",
            "/work",
            "writable: false",
        ),
        (
            "/k/pods/uid/volumes/kubernetes.io~projected/kube-api-access-1",
            "/token",
            "None",
        ),
        ("/var/lib", "/data", "\"/agentrt\""),
    ] {
        assert!(
            kind(source, at).contains(expected),
            "{source} at {at}: {}",
            kind(source, at)
        );
    }
}

#[test]
fn only_the_operator_can_make_a_system_directory_writable() {
    let host = Host {
        links: [("/tmp".into(), "/etc".into())].into(),
        ..Host::default()
    };
    let working_in = |cwd| spec(&[("/process/cwd", json!(cwd))]);
    for cwd in ["/", "/usr", "/etc", "/usr/local/bin", "/tmp"] {
        assert_eq!(kind_at(&host, &working_in(cwd), cwd), None);
        assert_eq!(kind_at(&host, &working_in(cwd), "/etc"), None);
    }
    assert_eq!(
        kind_at(&host, &working_in("/usr/src/app"), "/usr/src/app"),
        Some(MountKind::Writable)
    );
    let read_only = spec(&[
        ("/process/cwd", json!("/app")),
        ("/root/readonly", json!(true)),
    ]);
    assert_eq!(kind_at(&host, &read_only, "/app"), None);
    assert_eq!(
        kind_at(&host, &read_only, "/root"),
        Some(MountKind::Writable)
    );
}

#[test]
fn home_is_that_of_the_user_that_the_spec_named() {
    for (uid, home, line) in [
        (0, "/root", Some("sandbox:x:65532:65532::/root:/bin/bash")),
        (1000, "/home/node", None),
        (
            2,
            "/home/sandbox",
            Some("bin:x:2:2::/home/sandbox:/sbin/nologin"),
        ),
        (
            1234,
            "/home/sandbox",
            Some("sandbox:x:1234:65532::/home/sandbox:/bin/sh"),
        ),
    ] {
        let hardened = Host::default()
            .harden(&spec(&[("/process/user/uid", json!(uid))]))
            .unwrap();
        assert_eq!(
            variable(&json!(hardened.process().process()), "HOME"),
            Some(home)
        );
        let passwd = hardened
            .mounts()
            .files
            .iter()
            .find(|it| it.0.ends_with("passwd"));
        assert_eq!(
            passwd.map(|it| it.1.contains(line.unwrap())),
            line.map(|_| true)
        );
    }
}

#[test]
fn credentials_go_and_their_look_alikes_stay() {
    let gone = [
        "GITHUB_TOKEN=hunter2",
        "aws_secret_access_key=hunter2",
        "OPENAI_API_KEY=hunter2",
        "MYSQL_PWD=hunter2",
        "DB=postgres://me:hunter2@db/x",
        "X=ghp_hunter2aaaaaaaaaaaaaaaaaaaa",
        "R=https://ghp_hunter2aaaaaaaaaaaaaaaaaaaa@h/r",
    ];
    let kept = [
        "TOKENIZERS_PARALLELISM=false",
        "MAX_TOKENS=9",
        "PWD=/",
        "GIT_AUTHOR_NAME=a",
        "GIT_CONFIG_KEY_0=a.b",
        "R=ssh://git@h:22/r",
        "KEPT_TOKEN=x",
    ];
    let mut host = Host::default();
    host.profile.process.keep_env = vec!["KEPT_TOKEN".into()];
    for entry in gone.iter().chain(&kept) {
        let hardened = host
            .harden(&spec(&[("/process/env", json!([entry]))]))
            .unwrap();
        let stays = hardened
            .process()
            .process()
            .env()
            .iter()
            .flatten()
            .any(|it| it == entry);
        assert_eq!(stays, kept.contains(entry), "{entry}");
        assert!(
            !json!(hardened.process().changes())
                .to_string()
                .contains("hunter2")
        );
    }
}

#[test]
fn a_secret_becomes_one_placeholder_wherever_it_was_passed() {
    let mut host = Host::default();
    let secret = |env: &str| Secret {
        env: env.into(),
        hosts: Vec::new(),
        header: None,
        from_file: None,
        optional: false,
    };
    host.profile.secrets = vec![secret("PASSED"), secret("FILED")];
    host.secret_files
        .insert("FILED".into(), "hunter2-filed".into());
    assert!(
        host.harden(&spec(&[]))
            .unwrap_err()
            .to_string()
            .contains("PASSED")
    );

    let spec = spec(&[
        (
            "/process/env",
            json!(["PASSED=hunter2-passed", "COPY=a hunter2-passed"]),
        ),
        ("/process/args", json!(["echo", "hunter2-filed"])),
    ]);
    let process = &host.checked(&spec).unwrap()["process"];
    let hardened = host.harden(&spec).unwrap();
    let loans = hardened.process().loans();
    assert_eq!(
        loans.iter().map(|it| &it.value).collect::<Vec<_>>(),
        ["hunter2-passed", "hunter2-filed"]
    );
    assert_eq!(
        variable(process, "COPY").unwrap(),
        format!("a {}", loans[0].placeholder)
    );
    assert_eq!(process["args"][1], loans[1].placeholder);
    assert!(
        !json!([
            json!(hardened.context()),
            json!(hardened.process().changes())
        ])
        .to_string()
        .contains("hunter2")
    );

    let exec = harden_exec(
        serde_json::from_value(spec["process"].clone()).unwrap(),
        hardened.context(),
    )
    .unwrap();
    assert_eq!(exec.process().env(), hardened.process().process().env());
}

#[test]
fn the_hosts_network_goes_to_the_gate_alone_and_takes_no_ports() {
    let (mut host, on_host) = (Host::default(), spec(&[("/linux/namespaces", json!([]))]));
    assert_eq!(*host.harden(&on_host).unwrap().outer(), Outer::Host);
    host.profile.network.ports = vec![80];
    assert!(
        host.harden(&on_host)
            .unwrap_err()
            .to_string()
            .contains("network.ports")
    );
    assert_eq!(*host.harden(&spec(&[])).unwrap().outer(), Outer::New);
}

#[test]
fn a_user_namespace_never_makes_the_user_the_hosts_root() {
    let mapping = |extents: Value| {
        spec(&[
            ("/linux/namespaces", json!([{"type": "user"}])),
            ("/linux/uidMappings", extents.clone()),
            ("/linux/gidMappings", extents),
        ])
    };
    let extent =
        |inside, outside, size| json!({"containerID": inside, "hostID": outside, "size": size});
    let outside = |host: &Host, spec| {
        host.harden(&spec)
            .map(|it| it.context().outside_uid(65532))
            .ok()
            .flatten()
    };
    let (rootful, rootless) = (
        Host::default(),
        Host {
            rootless: true,
            ..Host::default()
        },
    );
    assert_eq!(
        outside(&rootful, mapping(json!([extent(0, 100_000, 65536)]))),
        Some(165_532)
    );
    assert_eq!(
        outside(&rootful, mapping(json!([extent(65532, 0, 1)]))),
        None
    );
    assert_eq!(
        outside(&rootful, mapping(json!([extent(0, 100_000, 1024)]))),
        None
    );
    assert_eq!(outside(&rootless, spec(&[])), Some(0));
    let map = rootless
        .harden(&spec(&[]))
        .unwrap()
        .context()
        .id_map
        .clone()
        .unwrap();
    assert_eq!(
        map.uids.to_string(),
        "1 1 65531\n65533 65533 4\n65532 0 1\n0 65532 1\n"
    );
}

#[test]
fn hooks_that_reach_into_the_container_are_dropped() {
    let hooks = json!({"prestart": [{"path": "/usr/bin/nvidia-container-runtime-hook"}, {"path": "/usr/bin/dockerd"}]});
    let hardened = Host::default()
        .checked(&spec(&[("/hooks", hooks)]))
        .unwrap();
    assert_eq!(
        hardened["hooks"],
        json!({"prestart": [{"path": "/usr/bin/dockerd"}]})
    );
}
