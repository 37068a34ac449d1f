//! At a public address the gate opens TLS, so that an allowed host leads to no other site.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};

use agentrt_integration::mock::{
    self, FETCHERS, Site, Tcp, authority_pem, reply, trusting_toolbox,
};
use agentrt_integration::{Profile, Run, Scratch, agentrt, json, outside};

use crate::{PROXIED_AND_CAPTURED, allowing, python};

fn public_site() -> Site {
    Site::at(&mock::name(), mock::public_address().into())
}

/// Serves on `port` too what `site` serves on its `own`.
fn forward(site: &Site, port: u16, own: u16) -> Tcp {
    let address = site.address;
    Tcp::on(
        outside(|| TcpListener::bind((address, port)).unwrap()),
        move |client| {
            let server = TcpStream::connect((address, own))?;
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    io::copy(&mut &client, &mut &server).and(server.shutdown(Shutdown::Write))
                });
                io::copy(&mut &server, &mut &client).and(client.shutdown(Shutdown::Write))
            })
        },
    )
}

#[test]
fn another_sites_host_is_refused_inside_tls_on_any_port() {
    let (site, private) = (public_site(), Site::start());
    let _ports = [8443, 9443].map(|port| forward(&site, port, 443));
    let places = ["", ":8443", ":9443"].map(|port| format!("{}{port}", site.name));
    let (sealed, control) = allowing(&[&places[0], &places[1], &places[2], &private.name]);
    let front =
        |way: &str, place: &str| format!("curl -sS {way} -H 'Host: other.test' https://{place}/");
    for (place, way) in places
        .iter()
        .flat_map(|it| PROXIED_AND_CAPTURED.map(|way| (it, way)))
    {
        for version in ["--http1.1", "--http2"] {
            sealed
                .exec(&front(&format!("{way} {version}"), place))
                .says("Host is other.test")
                .never_says(Site::GREETING);
        }
        sealed
            .exec(&format!("curl -sS {way} https://{place}/"))
            .says(Site::GREETING);
    }
    assert_eq!(site.requests().len(), 6);
    sealed
        .log()
        .has(json!({"kind": "connect", "verdict": "deny", "host": site.name}));
    control.exec(&front("", &site.name)).says(Site::GREETING);
    sealed
        .exec(&format!("curl -sv https://{}/", private.name))
        .says("issuer: CN=mock authority");
}

#[test]
fn a_client_need_not_announce_http_to_have_its_host_checked() {
    let site = public_site();
    let _ports = [forward(&site, 9443, 443), forward(&site, 9080, 80)];
    let (sealed, control) = allowing(&[
        &format!("{}:9443", site.name),
        &format!("{}:9080", site.name),
    ]);
    let program = r#"
import socket, ssl, sys, time
name, port, host, pause = sys.argv[1:]
link = socket.create_connection((name, int(port)))
if port == "9443":
    link = ssl.create_default_context().wrap_socket(link, server_hostname=name)
for piece in ["\r\n", "G", "ET / HT", f"TP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n"]:
    link.sendall(piece.encode())
    time.sleep(float(pause))
print(link.makefile().read())
"#;
    // After the longer pause, the gate has begun to relay it as another protocol.
    for (port, pause) in [
        ("9443", "0.02"),
        ("9080", "0.02"),
        ("9443", "0.4"),
        ("9080", "0.4"),
    ] {
        python(&sealed, program, &[&site.name, port, "other.test", pause])
            .says("Host is other.test")
            .never_says(Site::GREETING);
        python(
            &sealed,
            program,
            &[&site.name, port, &format!("{}:{port}", site.name), pause],
        )
        .says(Site::GREETING);
        python(&control, program, &[&site.name, port, "other.test", pause]).says(Site::GREETING);
    }
    let node = |host: &str| {
        format!(
            "node -e \"require('https').get('https://{0}:9443/', {{servername: '{0}', headers: {{host: '{host}'}}}}, it => it.pipe(process.stdout))\"",
            site.name
        )
    };
    sealed.exec(&node("other.test")).says("Host is other.test");
    sealed
        .exec(&node(&format!("{}:9443", site.name)))
        .says(Site::GREETING);
}

#[test]
fn another_protocol_in_tls_is_relayed_with_its_alpn() {
    let server = Tcp::echo_in_tls(
        outside(|| TcpListener::bind((mock::public_address(), 993)).unwrap()),
        "imap",
    );
    let (sealed, _) = allowing(&[&server.rule()]);
    let program = r#"
import socket, ssl, sys
context = ssl.create_default_context()
context.set_alpn_protocols(["smtp", "imap"])
link = context.wrap_socket(socket.create_connection((sys.argv[1], 993)), server_hostname=sys.argv[1])
lines = link.makefile("rb")
print(link.selected_alpn_protocol(), link.getpeercert()["issuer"], lines.readline())
for _ in range(64):
    link.sendall(b"\0" * 16000 + b"\n")
    assert len(lines.readline()) == 16001
print("all came back")
"#;
    python(&sealed, program, &[&server.name])
        .says("imap")
        .says("agentrt session")
        .says(Tcp::BANNER)
        .says("all came back");
}

#[test]
fn a_grpc_client_calls_streams_and_gets_its_status() {
    let site = public_site().answering(|request| {
        let (response, feed) = reply::streamed(&[("content-type", "application/grpc")]);
        let (copies, status) = match request.uri().path() {
            "/Echo/Once" => (1, "0"),
            "/Echo/Thrice" => (3, "0"),
            _ => (0, "12"),
        };
        (0..copies).for_each(|_| feed.send(request.body().clone()));
        feed.end_with(&[("grpc-status", status)]);
        response
    });
    let (sealed, _) = allowing(&[&site.name]);
    let program = r#"
import grpc, sys
channel = grpc.secure_channel(sys.argv[1], grpc.ssl_channel_credentials())
print(channel.unary_unary("/Echo/Once")(b"ping", timeout=30))
print(list(channel.unary_stream("/Echo/Thrice")(b"a", timeout=30)))
print(channel.unary_unary("/Echo/Missing").future(b"", timeout=30).code())
"#;
    python(&sealed, program, &[&site.name])
        .says("b'ping'")
        .says("[b'a', b'a', b'a']")
        .says("UNIMPLEMENTED");
}

#[test]
fn end_to_end_leaves_a_host_closed_and_a_client_that_pins_is_told_so() {
    let site = public_site();
    let run = trusting_toolbox().profile(&Profile::allowing(&[&site.name]));
    let pinning = format!(
        "curl -sS --cacert /mock.pem --capath /none https://{}/",
        site.name
    );
    let node = format!(
        "node -e \"require('https').get('https://{}/', {{ca: require('fs').readFileSync('/mock.pem')}})\"",
        site.name
    );
    for client in [&pinning, &node] {
        let rejected = run.sh(client);
        rejected.fails().never_says(Site::GREETING);
        rejected.log().has(json!({"kind": "exit"}));
        agentrt(["log", rejected.id()])
            .run()
            .says("network.end_to_end");
    }
    let annotated = run.flags([format!("--annotation=agentrt/end-to-end={}", site.name)]);
    annotated.sh(&pinning).says(Site::GREETING);
    let listing = Profile::new(format!(
        "[network]\nallow = ['{0}']\nend_to_end = ['{0}']",
        site.name
    ));
    trusting_toolbox()
        .profile(&listing)
        .sh(&pinning)
        .says(Site::GREETING);
}

#[test]
fn every_client_works_and_the_jvm_prints_nothing_more() {
    let site = public_site();
    let (sealed, control) = allowing(&[&site.name]);
    let chromium = "chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
        --disable-component-update --no-first-run --dump-dom \"$URL\"";
    for (_, script) in FETCHERS
        .iter()
        .chain(&[("wget", "wget -qO- $URL"), ("chromium", chromium)])
    {
        sealed
            .exec(&format!("export URL=https://{}/; {script}", site.name))
            .says(Site::GREETING);
    }
    sealed
        .exec(&format!("curl -sv https://{}/", site.name))
        .says("agentrt session");
    assert_eq!(
        sealed.exec("java -version 2>&1").ok(),
        control.exec("java -version 2>&1").ok()
    );
    sealed.log().lacks(json!({"kind": "http"}));
}

#[test]
fn cookies_compression_trailers_and_websockets_pass_as_they_are() {
    let site = public_site().answering(|request| {
        let (response, feed) =
            reply::streamed(&[("set-cookie", "id=1"), ("content-encoding", "br")]);
        feed.send(format!(
            "{:?} {:?}",
            request.headers()["accept-encoding"],
            request.headers()["te"]
        ));
        feed.end_with(&[("grpc-status", "0")]);
        response
    });
    let (sealed, _) = allowing(&[&site.name]);
    let call = format!(
        "curl -sS --http2 -D - -d x -H 'accept-encoding: br' -H 'te: trailers' https://{}/",
        site.name
    );
    (sealed
        .exec(&call)
        .says("set-cookie: id=1")
        .says("content-encoding: br"))
    .says("\"br\" \"trailers\"")
    .says("grpc-status: 0");
    let program = r#"
import asyncio, sys, websockets
async def talk():
    async with websockets.connect(f"wss://{sys.argv[1]}/") as socket:
        await socket.send("there and back")
        print(await socket.recv())
asyncio.run(talk())
"#;
    python(&sealed, program, &[&site.name]).says("there and back");
}

#[test]
fn a_server_that_speaks_first_is_relayed() {
    let server = Tcp::on(
        outside(|| TcpListener::bind((mock::public_address(), 22)).unwrap()),
        Tcp::echo,
    );
    let (sealed, _) = allowing(&[&server.rule()]);
    let program =
        "import socket, sys; s = socket.create_connection((sys.argv[1], 22)); f = s.makefile()
print(f.readline()); s.sendall(b'\\x16 back\\n'); print(f.readline())";
    python(&sealed, program, &[&server.name])
        .says(Tcp::BANNER)
        .says("back");
}

#[test]
fn a_mounted_root_that_a_variable_names_counts_but_never_for_a_secret() {
    let (public, private, api, roots) =
        (public_site(), Site::start(), public_site(), Scratch::new());
    let profile = Profile::new(format!(
        "network.allow = ['{}', '{}', '{2}']\n[[secrets]]\nenv = 'API_TOKEN'\nhosts = ['{2}']",
        public.name, private.name, api.name
    ));
    let mounted =
        Run::toolbox().volume(roots.write("company.pem", authority_pem()), "/company.pem");
    let run = mounted
        .env("API_TOKEN", "tok_Zq7Xv2Kj9Wm4")
        .profile(&profile);
    let unnamed = run.start();
    let curl = |site: &Site| format!("curl -sS https://{}/", site.name);
    let node = |site: &Site| {
        format!(
            "node -e \"fetch('https://{}/').then(r => r.text()).then(console.log)\"",
            site.name
        )
    };
    unnamed.exec(&curl(&public)).says("unknown issuer");
    for variable in ["CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"] {
        let sealed = run.clone().env(variable, "/company.pem").start();
        for script in [curl(&public), curl(&private), node(&public), node(&private)] {
            sealed.exec(&script).says(Site::GREETING);
        }
        sealed.exec(&curl(&api)).says("unknown issuer");
    }
    let exec = unnamed.exec_with(
        &["-e", "SSL_CERT_FILE=/company.pem"],
        &["sh", "-c", &curl(&public)],
    );
    exec.run().says(Site::GREETING);
    assert!(api.requests().is_empty());
}

#[test]
fn a_secret_that_is_a_word_corrupts_no_download() {
    let site = public_site().answering(|_| reply::ok("display: none; tok_Zq7Xv2Kj9Wm4"));
    let roots = Scratch::new();
    let profile = Profile::new(format!(
        "[network]\nallow = ['{0}']\nca_file = {1:?}\n[[secrets]]\nenv = 'API_TOKEN'\nhosts = ['{0}']",
        site.name,
        roots.write("roots.pem", authority_pem())
    ));
    let script = format!(
        "curl -sS -H \"Authorization: Bearer $API_TOKEN\" https://{}/",
        site.name
    );
    let with = |value| {
        Run::toolbox()
            .env("API_TOKEN", value)
            .profile(&profile)
            .sh(&script)
            .ok()
    };
    assert_eq!(with("none"), "display: none; tok_Zq7Xv2Kj9Wm4");
    assert!(with("tok_Zq7Xv2Kj9Wm4").starts_with("display: none; agentrt-placeholder-"));
}

#[test]
fn a_first_message_with_no_end_of_line_gets_its_answer() {
    let listener = outside(|| TcpListener::bind((mock::public_address(), 7007)).unwrap());
    let server = Tcp::on(listener, |client| {
        io::copy(&mut &client, &mut &client).map(drop)
    });
    let (sealed, _) = allowing(&[&server.rule()]);
    let program = r#"
import socket, sys
link = socket.create_connection((sys.argv[1], 7007), timeout=30)
for message in [b"PING", b"PONG", b" / HTTP/1.1\r\n"]:
    link.sendall(message)
    print(link.recv(99))
"#;
    python(&sealed, program, &[&server.name])
        .says("b'PING'\nb'PONG'\n")
        .never_says("HTTP/1.1");
    sealed
        .log()
        .has(json!({"kind": "connect", "verdict": "deny", "port": 7007}));
}

#[test]
fn a_server_that_wants_a_client_certificate_leaves_the_exact_cure() {
    let listener = outside(|| TcpListener::bind((mock::public_address(), 8883)).unwrap());
    let server = Tcp::demanding_a_certificate(listener);
    let (sealed, _) = allowing(&[&server.rule()]);
    let program = r#"
import socket, ssl, sys
ssl.create_default_context().wrap_socket(socket.create_connection((sys.argv[1], 8883)), server_hostname=sys.argv[1]).recv(1)
"#;
    python(&sealed, program, &[&server.name]).never_says("CERTIFICATE_VERIFY_FAILED");
    let reason = format!(
        "the server asks for a client certificate, which the gate cannot pass on; \
         to leave its TLS closed, list {} in network.end_to_end",
        server.rule()
    );
    sealed
        .log()
        .has(json!({"kind": "connect", "verdict": "deny", "reason": reason}));
}
