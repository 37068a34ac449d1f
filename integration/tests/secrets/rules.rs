//! `network.http`, and the ways round a rule.

use agentrt_integration::mock::{Site, reply, trusting_toolbox};
use agentrt_integration::{Profile, agentrt, json};

use crate::{TOKEN, WAYS, binding, profile, python, rules};

#[test]
fn nothing_gets_round_a_rule_on_either_port() {
    let site = Site::start();
    let allow = ["GET /public/**", "GET /refs?service=read"];
    let run = trusting_toolbox().profile(&profile(&[&site.name], &rules(&site, &allow)));
    let attempts = [
        "$URL/private",
        "-X POST $URL/public/a",
        "$URL/public/../private",
        "$URL/public/%2e%2E/private",
        "$URL/public/..%2fprivate",
        "$URL/public/..%5cprivate",
        "$URL/public/%252e%252e/private",
        "\"$URL/public/..;/private\"",
        "$URL//private",
        "$URL/public//../private",
        "$URL/public/a?_method=DELETE",
        "-H 'X-HTTP-Method-Override: DELETE' $URL/public/a",
        "-H 'X-Original-URL: /private' $URL/public/a",
        "-H 'Host: other.test' $URL/public/a",
        "$URL/refs",
        "$URL/refs?service=write",
        "\"$URL/refs?service=read&service=write\"",
    ];
    let statuses = |way: &str, scheme: &str| {
        let each = attempts
            .map(|it| format!("curl -s {way} --path-as-is -o /dev/null -w '%{{http_code}} ' {it}"));
        format!("URL={scheme}://{}\n{}", site.name, each.join("\n"))
    };
    let all = |status: &str| attempts.map(|_| status).join(" ");
    let sealed = run.start();
    let plain = [("", "http"), ("--noproxy '*'", "http")];
    for (way, scheme) in [(WAYS[0], "https"), (WAYS[3], "https")]
        .into_iter()
        .chain(plain)
    {
        assert_eq!(
            sealed.exec(&statuses(way, scheme)).ok(),
            all("403"),
            "{way} {scheme}"
        );
        assert_eq!(site.request_lines(), [""; 0]);
    }
    let permitted = format!(
        "curl -fsS --path-as-is https://{0}/x/..//public/./%61 'http://{0}/refs?service=read'",
        site.name
    );
    sealed.exec(&permitted).ok();
    assert_eq!(
        site.request_lines(),
        ["GET /public/a", "GET /refs?service=read"]
    );
    assert_eq!(run.control().sh(&statuses("", "https")).ok(), all("200"));
}

#[test]
fn a_scoped_npm_package_is_readable_under_read_only_rules() {
    let site = Site::start().answering(|_| {
        reply::ok(r#"{"name":"@team/demo","dist-tags":{"latest":"4.5.6"},"versions":{"4.5.6":{"version":"4.5.6"}}}"#)
    });
    let run = trusting_toolbox().profile(&profile(&[&site.name], &rules(&site, &["GET /**"])));
    let view = format!(
        "npm view --no-update-notifier --registry https://{}/ @team/demo version",
        site.name
    );
    run.sh(&view).says("4.5.6");
    assert_eq!(site.request_lines(), ["GET /@team%2fdemo"]);
}

#[test]
fn each_request_is_recorded_without_query_values_and_learn_proposes_a_rule() {
    let site = Site::start();
    let run = trusting_toolbox().profile(&profile(&[&site.name], &rules(&site, &["GET /search"])));
    let work = format!(
        "curl -sS 'https://{0}/search?q=private-words'; curl -fsS -d note https://{0}/notes",
        site.name
    );
    let first = run.sh(&work);
    first.fails();
    first.log().has(json!({
        "kind": "http", "verdict": "allow", "method": "GET", "host": site.name, "port": 443,
        "path": "/search?q", "status": 200, "bytes_sent": 0, "bytes_received": Site::GREETING.len(),
    }));
    first
        .log()
        .has(json!({"kind": "http", "verdict": "deny", "method": "POST", "path": "/notes"}));
    assert!(
        first
            .log()
            .matching(json!({"kind": "http"}))
            .iter()
            .all(|it| !it.to_string().contains("private-words"))
    );
    let learnt = agentrt(["learn", first.id()]).ok();
    assert!(learnt.contains("POST /notes"), "{learnt}");
    let learnt = Profile::new(learnt);
    agentrt(["profile", "check", &learnt.name()]).ok();
}

#[test]
fn a_refused_request_has_a_stray_placeholder_only_if_that_is_misplaced() {
    let site = Site::start();
    let text = rules(&site, &["GET /**"]) + &binding(&site);
    let run = trusting_toolbox()
        .env("API_TOKEN", TOKEN)
        .profile(&profile(&[&site.name], &text));
    for (header, strays) in [("Authorization", 0), ("X-Note", 1)] {
        let post = format!(
            "curl -sSi -d x -H \"{header}: Bearer $API_TOKEN\" https://{}/",
            site.name
        );
        let finished = run.sh(&post);
        finished.says("403").never_says(TOKEN);
        let log = finished.log();
        log.has(json!({"kind": "http", "verdict": "deny"}));
        assert_eq!(log.matching(json!({"kind": "secret"})).len(), strays);
    }
}

#[test]
fn rules_allow_no_host_by_themselves() {
    let site = Site::start();
    let run = trusting_toolbox().profile(&profile(&[], &rules(&site, &["GET /**"])));
    let fetch = format!("curl -sSi https://{}/", site.name);
    run.sh(&fetch).fails().says("not on the allowlist");
    run.control().sh(&fetch).says(Site::GREETING);
}

#[test]
fn a_client_that_is_still_uploading_gets_to_read_its_refusal() {
    let site = Site::start();
    let run = trusting_toolbox().profile(&profile(&[&site.name], &rules(&site, &["GET /**"])));
    let upload = |way| {
        format!(
            "curl -sS {way} -H Expect: -T /tmp/large https://{}/",
            site.name
        )
    };
    let script = format!(
        "truncate -s 2M /tmp/large; {}",
        WAYS.map(upload).join(" && ")
    );
    assert_eq!(
        run.sh(&script).ok().matches("no rule allows").count(),
        WAYS.len()
    );
}

/// The gate waits five seconds for the bodies of 128, and each holds some of its memory meanwhile.
#[test]
fn only_so_many_refused_http2_requests_are_kept_waiting_for_their_bodies() {
    let site = Site::start();
    let run = trusting_toolbox().profile(&profile(&[&site.name], &rules(&site, &["GET /**"])));
    let program = r#"
import contextlib, h2.connection, h2.events, socket, ssl, sys, time
host, context = sys.argv[1], ssl.create_default_context()
context.set_alpn_protocols(["h2"])
links, answered = [], 0
for count in [100, 40]:
    link = context.wrap_socket(socket.create_connection((host, 443)), server_hostname=host)
    client = h2.connection.H2Connection()
    client.initiate_connection()
    for stream in range(1, 2 * count, 2):
        client.send_headers(stream, [(":method", "PUT"), (":scheme", "https"), (":authority", host), (":path", "/")])
    links.append((link, client))
end = time.monotonic() + 3.5
for link, client in links:
    link.sendall(client.data_to_send())
    link.settimeout(0.05)
while time.monotonic() < end:
    for link, client in links:
        with contextlib.suppress(TimeoutError):
            events = client.receive_data(link.recv(65536))
            answered += sum(isinstance(it, h2.events.ResponseReceived) for it in events)
print(answered)
"#;
    assert_eq!(python(&run.start(), program, &site.name).ok(), "12");
}
