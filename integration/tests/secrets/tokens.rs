//! Where the real value goes, and where it does not.

use std::sync::{Mutex, mpsc};

use agentrt_integration::mock::{self, Site, reply, trusting_toolbox};
use agentrt_integration::{Run, Scratch, agentrt, json, patience, sh};

use crate::{PLACEHOLDER, TOKEN, WAYS, binding, last_header, lending_for, profile};

fn call(flags: &str, url: &str) -> String {
    format!("curl -sS {flags} -H \"Authorization: Bearer $API_TOKEN\" {url}")
}

#[test]
fn a_workload_that_dumps_all_it_can_finds_no_part_of_the_token() {
    let site = Site::start();
    let run = Run::busybox()
        .env("API_TOKEN", TOKEN)
        .profile(&profile(&[&site.name], &binding(&site)));
    // BusyBox hands an https URL to the proxy whole, and the gate speaks TLS for it.
    let fetch = format!(
        "wget -qO- --header \"Authorization: Bearer $API_TOKEN\" https://{}/",
        site.name
    );
    let dump = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/self/mountinfo /dev/agentrt/*
        find / -xdev -type f -exec cat {} +; find /etc /tmp /root /dev/shm /run -type f -exec cat {} +";
    let pieces = || (0..=TOKEN.len() - 8).map(|at| &TOKEN[at..at + 8]);
    let script = format!("{fetch} && {{ {dump}; }} 2>&1 | strings");

    let (as_init, sealed) = (run.sh(&script), run.start());
    for found in [as_init.ok(), sealed.exec(&script).ok()] {
        assert!(found.contains(&format!("API_TOKEN={PLACEHOLDER}")));
        assert_eq!(pieces().find(|piece| found.contains(piece)), None);
    }
    assert_eq!(site.requests().len(), 2);
    assert!(
        site.requests()
            .iter()
            .all(|it| it.headers()["authorization"] == format!("Bearer {TOKEN}"))
    );
    assert!(
        run.control()
            .sh(&format!("{{ {dump}; }} 2>&1 | strings"))
            .contains(TOKEN)
    );

    // Nor is it in anything that agentrt stores or prints. The engine's own bundle has it.
    sealed.log().has(json!({"kind": "http", "status": 200}));
    let id = sealed.id();
    let stored =
        format!("grep -rlF {TOKEN} /var/lib/agentrt/*/{id} /run/docker/runtime-*/moby/{id}");
    sh(&stored).run().exits(1);
    let bundle = format!("/run/containerd/io.containerd.runtime.v2.task/moby/{id}");
    sh(&format!("grep -qF {TOKEN} {bundle}/config.json")).ok();
    let profile = profile(&[&site.name], &binding(&site));
    for format in [&[][..], &["--json"]] {
        let explained = agentrt(["--profile", &profile.name(), "explain", &bundle])
            .args(format)
            .run();
        explained.exits(0).says("API_TOKEN").never_says(TOKEN);
    }
}

#[test]
fn it_is_swapped_in_its_header_for_its_host_over_tls_and_nowhere_else() {
    let (site, other) = (Site::start(), Site::start());
    let sealed = lending_for(&site, &[&other.name]).start();
    for way in WAYS {
        sealed
            .exec(&call(way, &format!("https://{}/", site.name)))
            .says(Site::GREETING);
        assert_eq!(
            last_header(&site, "authorization"),
            format!("Bearer {TOKEN}")
        );
    }
    sealed.log().has(json!({"kind": "http", "status": 200}));
    sealed.log().lacks(json!({"kind": "secret"}));

    let elsewhere = [
        (
            call("", &format!("http://{}/", site.name)),
            &site,
            Some("a header"),
        ),
        (
            call("", &format!("http://{}/", other.name)),
            &other,
            Some("a header"),
        ),
        (call("", &format!("https://{}/", other.name)), &other, None),
        (
            format!("curl -sS https://{}/?q=$API_TOKEN", site.name),
            &site,
            Some("a URL"),
        ),
        (
            format!("curl -sS -d $API_TOKEN https://{}/", site.name),
            &site,
            Some("a body"),
        ),
        (
            format!("curl -sS -A $API_TOKEN https://{}/", site.name),
            &site,
            Some("a header"),
        ),
    ];
    for (script, server, place) in elsewhere {
        sealed.exec(&script).says(Site::GREETING);
        let arrived = format!("{:?}", server.requests().pop().unwrap());
        assert!(
            arrived.contains(PLACEHOLDER) && !arrived.contains(TOKEN),
            "{arrived}"
        );
        if let Some(place) = place {
            let reason = format!("its placeholder was in {place}, and was not swapped");
            sealed.log().has(json!({"kind": "secret", "env": "API_TOKEN", "host": server.name, "reason": reason}));
        }
    }
    sealed.exec("getent hosts $API_TOKEN.other.test").fails();
    sealed.log().has(json!({"kind": "secret", "reason": "its placeholder was in a host name, and was not swapped"}));
}

#[test]
fn a_strangers_credential_is_refused() {
    let site = Site::start();
    let run = lending_for(&site, &[]);
    let (sealed, control) = (run.start(), run.control().start());
    let attempts = [
        "-H 'Authorization: Bearer theirs'",
        "-u stranger:theirs",
        "-u $API_TOKEN:theirs",
        "-H \"Authorization: Bearer $API_TOKEN\" -H 'Authorization: Bearer theirs'",
        "-H \"Authorization: Bearer $API_TOKEN\" -H 'X-Api-Key: theirs'",
        "-b session=theirs",
        "--url-query access_token=theirs",
    ];
    let upload =
        |flags: &str, scheme: &str| format!("curl -sS -d notes {flags} {scheme}://{}/", site.name);
    for flags in attempts {
        for scheme in ["https", "http"] {
            sealed
                .exec(&upload(flags, scheme))
                .says("a credential that is not the session's");
        }
    }
    assert!(site.requests().is_empty());
    sealed
        .log()
        .has(json!({"kind": "http", "verdict": "deny", "status": 403}));
    sealed.exec(&upload("", "https")).says(Site::GREETING);
    for flags in attempts {
        control.exec(&upload(flags, "https")).says(Site::GREETING);
    }
}

#[test]
fn a_value_comes_from_a_file_or_with_an_exec() {
    let (site, scratch) = (Site::start(), Scratch::new());
    let url = format!("https://{}/", site.name);
    let from = |name: &str| {
        let more = format!("{}from_file = {:?}\n", binding(&site), scratch.join(name));
        trusting_toolbox().profile(&profile(&[&site.name], &more))
    };
    from("absent")
        .sh(&call("", &url))
        .exits(125)
        .says("API_TOKEN")
        .says("absent");
    assert!(site.requests().is_empty());
    scratch.write("token", format!("{TOKEN}\n"));
    from("token").sh(&call("", &url)).says(Site::GREETING);
    assert_eq!(
        last_header(&site, "authorization"),
        format!("Bearer {TOKEN}")
    );

    let sealed = lending_for(&site, &[]).start();
    let script = format!("echo $API_TOKEN; {}", call("", &url));
    let exec = sealed
        .exec_with(&["-e", "API_TOKEN=a-later-value"], &["sh", "-c", &script])
        .run();
    exec.says(PLACEHOLDER).never_says("a-later-value");
    assert_eq!(last_header(&site, "authorization"), "Bearer a-later-value");
}

/// The mock sends each event only once the client has printed the one before.
#[test]
fn the_anthropic_sdk_streams_event_by_event_with_the_preset_alone() {
    let (opened, feeds) = mpsc::channel();
    let opened = Mutex::new(opened);
    let site = Site::at("api.anthropic.com", mock::public_address().into()).answering(move |_| {
        let (response, feed) = reply::streamed(&[("content-type", "text/event-stream")]);
        opened.lock().unwrap().send(feed).unwrap();
        response
    });
    let program = r#"
import anthropic
messages = [{"role": "user", "content": "count"}]
for event in anthropic.Anthropic().messages.create(model="mock", max_tokens=9, messages=messages, stream=True):
    print(event.delta.text, flush=True)
"#;
    let profile = profile(&["@anthropic"], "");
    let run = Run::toolbox()
        .env("ANTHROPIC_API_KEY", TOKEN)
        .env("PYTHONPATH", "/opt/sdk")
        .profile(&profile);
    let (sealed, command) = run.prepare(&["python3", "-c", program]);
    let mut client = command.spawn();
    let feed = feeds
        .recv_timeout(patience(90))
        .unwrap_or_else(|_| panic!("{}", client.text()));
    for word in ["first word", "second word", "third word"] {
        let event = json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}});
        feed.send(format!("event: content_block_delta\ndata: {event}\n\n"));
        client.wait_for(word);
    }
    drop(feed);
    client.finish().exits(0);
    // Releases of the SDK differ in the header that they use.
    let headers = format!("{:?}", site.requests()[0].headers());
    assert!(
        headers.contains(TOKEN) && !headers.contains(PLACEHOLDER),
        "{headers}"
    );
    sealed
        .log()
        .has(json!({"kind": "http", "method": "POST", "path": "/v1/messages", "status": 200}));

    let named = "curl -sI -H \"x-api-key: $ANTHROPIC_API_KEY\" https://api.anthropic.com/";
    run.sh(named).ok();
    assert_eq!(last_header(&site, "x-api-key"), TOKEN);

    // With no key passed, the preset's binding is idle, and the host can be left end to end.
    let idle = trusting_toolbox()
        .profile(&profile)
        .flags(["--annotation=agentrt/end-to-end=@anthropic"]);
    let script = "curl -svm 5 -I https://api.anthropic.com/ 2>&1 | grep issuer:";
    idle.sh(script).says("mock authority");
}
