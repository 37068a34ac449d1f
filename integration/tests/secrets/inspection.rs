//! Opening TLS: who trusts the gate, whom the gate trusts, and what passes through.

use agentrt_integration::mock::{self, FETCHERS, Proxy, Site, reply, trusting_toolbox};
use agentrt_integration::{Profile, Run, Scratch, json};

use crate::{TOKEN, WAYS, binding, profile, python, rules};

const GO: &str = r#"cd /tmp; [ -e get ] || {
    echo 'package main
      import ("io"; "net/http"; "os")
      func main() { r, err := http.Get(os.Args[1]); if err != nil { panic(err) }; io.Copy(os.Stdout, r.Body) }' >get.go
    go build -ldflags=-w get.go
  }; ./get "$URL""#;

#[test]
fn every_client_trusts_the_gate_and_still_trusts_the_images_roots() {
    let page = |request: &mock::Request| match request.uri().path() {
        "/simple/demo/" => reply::with(
            200,
            &[("content-type", "text/html")],
            "<a href=demo-4.5.6.tar.gz>d</a>",
        ),
        _ => reply::ok(Site::GREETING),
    };
    let [inspected, public] = [(); 2].map(|()| Site::start().answering(page));
    let profile = profile(
        &[&inspected.name, &public.name],
        &rules(&inspected, &["GET /**"]),
    );
    let sealed = trusting_toolbox().profile(&profile).start();
    let others = [("go", GO), ("wget", r#"wget -qO- "$URL""#)];
    for site in [&inspected, &public] {
        let url = format!("export URL=https://{}/", site.name);
        for (client, script) in FETCHERS.iter().chain(&others) {
            sealed
                .exec(&format!("{url}{client}; {script}"))
                .says(Site::GREETING);
        }
        let pip = "pip index versions --disable-pip-version-check -i ${URL}simple demo";
        sealed.exec(&format!("{url}; {pip}")).says("4.5.6");
    }
    for (client, _) in FETCHERS.iter().chain(&others) {
        sealed
            .log()
            .has(json!({"kind": "http", "host": inspected.name, "path": format!("/{client}")}));
    }
    sealed
        .log()
        .lacks(json!({"kind": "http", "host": public.name}));
    let issuer = |site: &Site| {
        sealed.exec(&format!(
            "curl -sv https://{}/ 2>&1 | grep issuer:",
            site.name
        ))
    };
    issuer(&inspected).says("agentrt session");
    issuer(&public).says("mock authority");
}

#[test]
fn each_session_has_its_own_authority_and_never_its_key() {
    let site = Site::start();
    let run = Run::toolbox().profile(&profile(&[&site.name], &rules(&site, &["GET /"])));
    let [one, other] = [(); 2].map(|()| run.sh("cat /dev/agentrt/ca.pem").ok());
    assert_ne!(one, other);
    let script = "openssl x509 -in /dev/agentrt/ca.pem -noout -ext basicConstraints
                  grep -rl 'PRIVATE KEY' /dev/agentrt | wc -l";
    let shown = run.sh(script);
    shown.says("pathlen:0");
    assert!(shown.ok().ends_with("\n0"));
}

#[test]
fn a_bad_certificate_gives_a_clear_error_and_nothing_is_sent() {
    let (site, impostor) = (Site::start(), Site::start());
    let fetch = |way: &str| {
        format!(
            "curl -sSi {way} -H \"Authorization: Bearer $API_TOKEN\" https://{}/",
            site.name
        )
    };
    let start = |profile: &Profile| {
        Run::toolbox()
            .env("API_TOKEN", TOKEN)
            .profile(profile)
            .start()
    };
    let without_root = start(&Profile::new(format!(
        "[network]\nallow = ['{}']\n{}",
        site.name,
        binding(&site)
    )));
    let with_root = start(&profile(&[&site.name], &binding(&site)));
    mock::dns::set(&site.name, &[impostor.address]);
    for way in WAYS {
        without_root
            .exec(&fetch(way))
            .says("502")
            .says("unknown issuer")
            .says("network.ca_file");
        with_root
            .exec(&fetch(way))
            .says("502")
            .says("certificate is bad");
    }
    assert!(impostor.requests().is_empty());
    with_root.log().has(json!({"kind": "http", "status": 502}));
    mock::dns::set(&site.name, &[site.address]);
    with_root.exec(&fetch("")).says(Site::GREETING);
}

#[test]
fn an_unusable_ca_file_refuses_the_start() {
    let scratch = Scratch::new();
    for path in [
        scratch.join("absent.pem"),
        scratch.write("prose.pem", "no certificate"),
    ] {
        let run = Run::busybox().profile(&Profile::new(format!("[network]\nca_file = {path:?}")));
        run.sh("true")
            .exits(125)
            .says("ca_file")
            .says(path.to_str().unwrap());
    }
}

#[test]
fn large_bodies_trailers_and_websockets_pass() {
    let site = Site::start().answering(|request| {
        let (response, feed) = reply::streamed(&[]);
        feed.send(request.body().clone());
        feed.end_with(&[("grpc-status", "0")]);
        response
    });
    let sealed = Run::toolbox()
        .profile(&profile(&[&site.name], &rules(&site, &["* /**"])))
        .start();
    sealed.exec("head -c 3000000 /dev/urandom >/tmp/sent").ok();
    for way in WAYS {
        // From standard input the length is unknown, so HTTP/1.1 sends chunks.
        let script = format!(
            "cd /tmp; curl -fsS {way} -T - -D head https://{0}/ <sent | cmp - sent &&
             curl -fsS {way} -T sent https://{0}/ | cmp - sent && cat head",
            site.name
        );
        let head = sealed.exec(&script);
        match way.starts_with("--http2") {
            true => head.exits(0).says("HTTP/2 200").says("grpc-status: 0"),
            false => head.exits(0).says("HTTP/1.1 200"),
        };
    }
    let record = json!({"method": "PUT", "status": 200, "bytes_sent": 3_000_000, "bytes_received": 3_000_000});
    sealed.log().has(record);
    let program = r#"
import asyncio, sys, websockets
async def talk():
    async with websockets.connect(f"wss://{sys.argv[1]}/") as socket:
        await socket.send("there and back")
        print(await socket.recv())
asyncio.run(talk())
"#;
    python(&sealed, program, &site.name).says("there and back");
    sealed.log().has(json!({"kind": "http", "status": 101}));
}

#[test]
fn inspection_works_behind_an_upstream_proxy() {
    let site = Site::start();
    let proxy = Proxy::leading_to(site.address);
    let upstream = format!(
        "upstream_proxy = 'http://{}@{}'\n",
        Proxy::CREDENTIALS,
        proxy.server.rule()
    );
    let profile = profile(&[&site.name], &(upstream + &rules(&site, &["GET /"])));
    let script = format!("curl -sS https://{0}/ https://{0}/other", site.name);
    Run::toolbox()
        .profile(&profile)
        .sh(&script)
        .says(Site::GREETING)
        .says("no rule");
    assert_eq!(
        proxy.request_lines(),
        [format!("CONNECT {}:443", site.name)]
    );
}
