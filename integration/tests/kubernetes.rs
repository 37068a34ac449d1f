//! Pods on a real node. The promises themselves are in `promises`.
//!
//! Engines: kubernetes

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

use agentrt_integration::mock::{self, Site};
use agentrt_integration::pod::{Pod, container, idle, kubectl, merge};
use agentrt_integration::{Log, Profile, Value, eventually, json, patience, sh, unique};

const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

fn get(address: impl ToSocketAddrs) -> std::io::Result<String> {
    let (mut stream, mut page) = (TcpStream::connect(address)?, String::new());
    stream.set_read_timeout(Some(patience(10)))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut page).map(|_| page)
}

#[test]
fn init_containers_and_sidecars_share_an_empty_dir_and_localhost() {
    let shared = json!({"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]});
    let sidecar = merge(shared.clone(), json!({"restartPolicy": "Always"}));
    let pod = Pod::create("agentrt", json!({
        "volumes": [{"name": "shared", "emptyDir": {}}],
        "initContainers": [
            container("first", "id -u >/shared/index.html", shared),
            container("sidecar", "exec httpd -f -p 80 -h /shared", sidecar),
        ],
        "containers": [container("main", "until wget -Y off -qO- http://localhost/ 2>&-; do sleep 0.2; done; exec sleep 3600", json!({}))],
    })).ready();
    eventually("it has fetched the page", || {
        kubectl(&["logs", &pod.0, "-c", "main"]).ok() == "65532"
    });
    kubectl(&["exec", "-it", &pod.0, "-c", "main", "--", "tty"])
        .tty()
        .run()
        .exits(0)
        .says("/dev/pts/");
}

#[test]
fn members_share_one_gate_that_resolves_allowed_services() {
    let service = format!("{}.default.svc.cluster.local", unique("service"));
    let (allowed, other) = (
        Site::at(&service, mock::private_address().into()),
        Site::start(),
    );
    let short = service.split('.').next().unwrap();
    let profile = Profile::allowing(&[&service, short]);
    let pod = Pod::create(
        &profile.name(),
        json!({"containers": [idle("one"), idle("two")]}),
    )
    .ready();
    for (member, host) in [("one", allowed.name.as_str()), ("two", short)] {
        assert_eq!(
            pod.exec(member, &format!("wget -qO- http://{host}/")).ok(),
            Site::GREETING
        );
    }
    pod.exec("one", &format!("wget -qO- http://{}/", other.name))
        .fails();
    Log::of(&pod.session(1)).has(json!({"kind": "connect", "verdict": "deny", "host": other.name}));
    for index in 0..2 {
        sh(&format!(
            "exec pgrep -f 'agentrt [g]ate -- {}'",
            pod.session(index)
        ))
        .run()
        .exits(1);
    }
}

#[test]
fn a_container_restarts_with_its_termination_message_kept() {
    let script = "[ -e /shared/seen ] && exec sleep 3600; touch /shared/seen; printf farewell >/dev/termination-log; exit 3";
    let pod = Pod::create(
        "agentrt",
        json!({
            "volumes": [{"name": "shared", "emptyDir": {"medium": "Memory"}}],
            "containers": [container("main", script, json!({"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}))],
        }),
    );
    let end = pod.status("/containerStatuses/0/lastState/terminated");
    assert_eq!(
        (&end["exitCode"], &end["message"]),
        (&json!(3), &json!("farewell"))
    );
    assert_eq!(pod.ready().exec("main", "id -u").ok(), "65532");
}

#[test]
fn a_config_map_updates_live() {
    let name = unique("settings");
    kubectl(&["create", "configmap", &name, "--from-literal=word=old"]).ok();
    let pod = Pod::create("agentrt", json!({
        "volumes": [{"name": "settings", "configMap": {"name": name}}],
        "containers": [merge(idle("main"), json!({"volumeMounts": [{"name": "settings", "mountPath": "/settings"}]}))],
    })).ready();
    assert_eq!(pod.exec("main", "cat /settings/word").ok(), "old");
    kubectl(&[
        "patch",
        "configmap",
        &name,
        "-p",
        r#"{"data": {"word": "new"}}"#,
    ])
    .ok();
    eventually("the pod sees it", || {
        pod.exec("main", "cat /settings/word").stdout == "new"
    });
}

#[test]
fn probes_and_port_forward_reach_listed_ports_alone() {
    let profile = Profile::new("network.ports = [8080]");
    let serve = "echo page >/tmp/index.html; httpd -p 9090 -h /tmp; exec httpd -f -p 8080 -h /tmp";
    let spec = json!({"containers": [container("main", serve, json!({
        "startupProbe": {"exec": {"command": ["test", "-e", "/tmp/index.html"]}, "periodSeconds": 1, "timeoutSeconds": 20, "failureThreshold": 30},
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 20},
    }))]});
    let (pod, control) = (
        Pod::create(&profile.name(), spec.clone()),
        Pod::create("runc", spec),
    );
    let (pod, control) = (pod.ready(), control.ready());
    let direct = |pod: &Pod, port| get((pod.status("/podIP").as_str().unwrap(), port));
    assert!(direct(&pod, 8080).unwrap().ends_with("page\n"));
    assert!(direct(&control, 9090).is_ok() && direct(&pod, 9090).is_err());

    let mut forward = kubectl(&["port-forward", &pod.0, "18080:8080", "19090:9090"]).spawn();
    forward.wait_for("127.0.0.1:19090");
    assert!(get("127.0.0.1:18080").unwrap().ends_with("page\n"));
    assert_eq!(get("127.0.0.1:19090").unwrap_or_default(), "");
}

#[test]
fn the_service_account_token_is_dropped_unless_kept() {
    let keeping = Profile::new("filesystem.service_account_token = true");
    let pods = ["agentrt", "runc", &keeping.name()]
        .map(|class| Pod::create(class, json!({"containers": [idle("main")]})));
    let can_read = pods.map(|pod| {
        pod.ready()
            .exec("main", &format!("grep -q . {TOKEN}"))
            .status
            == 0
    });
    assert_eq!(can_read, [false, true, true]);
}

#[test]
fn a_projected_token_of_any_audience_is_dropped_and_other_projections_stay() {
    let projected =
        |name: &str, source: Value| json!({"name": name, "projected": {"sources": [source]}});
    let mounts =
        ["role", "facts"].map(|name| json!({"name": name, "mountPath": format!("/{name}")}));
    let spec = json!({
        "volumes": [
            projected("role", json!({"serviceAccountToken": {"audience": "sts.test", "path": "deep/identity"}})),
            projected("facts", json!({"downwardAPI": {"items": [{"path": "name", "fieldRef": {"fieldPath": "metadata.name"}}]}})),
        ],
        "containers": [merge(idle("main"), json!({"volumeMounts": mounts}))],
    });
    let pods = ["agentrt", "runc"].map(|class| Pod::create(class, spec.clone()));
    let seen = pods.map(|pod| {
        pod.ready().exec(
            "main",
            "grep -c . /facts/name && grep -q . /role/deep/identity",
        )
    });
    assert_eq!(
        seen.map(|it| (it.stdout.clone(), it.status == 0)),
        [("1\n".into(), false), ("1\n".into(), true)]
    );
}

#[test]
fn an_annotation_cannot_widen_the_profile() {
    let spec = json!({"containers": [idle("main")]});
    let pods = [
        ("agentrt/allow", "example.test"),
        ("agentrt/profile", "default"),
        ("agentrt/timeout", "1000h"),
    ]
    .map(|(key, value)| Pod::annotated("agentrt", json!({key: value}), spec.clone()));
    for pod in pods {
        eventually("its events give the reason", || {
            pod.describe().contains("overrides")
        });
        assert_eq!(pod.status("/phase"), "Pending");
    }
}

#[test]
fn a_deadline_ends_containers_and_spares_the_pause_container() {
    let spec = json!({"containers": [idle("main")]});
    let pod = Pod::annotated("agentrt", json!({"agentrt/timeout": "2s"}), spec);
    assert_eq!(
        pod.status("/containerStatuses/0/lastState/terminated/exitCode"),
        137
    );
    let events = pod.describe();
    assert!(!events.contains("SandboxChanged"), "{events}");
}

#[test]
fn a_pod_can_have_a_user_namespace() {
    let settings = unique("settings");
    kubectl(&["create", "configmap", &settings, "--from-literal=key=value"]).ok();
    let mounts = json!({"volumeMounts": [{"name": "shared", "mountPath": "/shared"}, {"name": "settings", "mountPath": "/settings"}]});
    let pod = Pod::create("agentrt", json!({
        "hostUsers": false,
        "volumes": [{"name": "shared", "emptyDir": {}}, {"name": "settings", "configMap": {"name": settings}}],
        "containers": [container("one", "exec sleep 3600", mounts.clone()), container("two", "exec sleep 3600", mounts)],
    })).ready();
    pod.exec(
        "one",
        "cat /settings/key >/shared/file && touch /tmp/file ~/file && httpd -p 80 -h /shared",
    )
    .ok();
    let seen = "wget -Y off -qO- localhost/file; stat -c ' %u' /shared/file /shared; id -u; grep CapPrm /proc/self/status";
    assert_eq!(
        pod.exec("two", seen).ok(),
        "value 65532\n 0\n65532\nCapPrm:\t0000000000000000"
    );
    let outside = pod.exec("two", "awk '{print $2}' /proc/self/uid_map").ok();
    assert!(outside.parse::<u32>().unwrap() >= 65536, "{outside}");
    pod.exec("two", "touch /bin/file").fails().says("Read-only");
}
