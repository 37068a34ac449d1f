//! `-p`, `--host-port` and `@public`.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use agentrt_integration::mock::{self, Site, dns};
use agentrt_integration::{Developer, eventually, json, sh};

/// Answers each request with "from the host". Returns its port.
fn serve_on(address: &str) -> u16 {
    let listener = TcpListener::bind((address.parse::<IpAddr>().unwrap(), 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = client.write_all(b"HTTP/1.0 200 OK\r\n\r\nfrom the host");
        }
    });
    port
}

#[test]
fn a_published_port_is_on_the_hosts_loopback_alone_and_is_recorded() {
    for (developer, port) in Developer::both().into_iter().zip([8301, 8302]) {
        let fetch =
            |host: &str| sh(&format!("curl -fsS -m 5 http://{host}:{port}/src/notes")).run();
        let mapping = format!("{port}:3000");
        let mut server = developer
            .sandbox(
                &["-p", &mapping],
                "python3 -m http.server -b 127.0.0.1 3000 & read line",
            )
            .spawn();
        eventually("the server answers", || fetch("127.0.0.1").contains("one"));
        fetch("[::1]").says("one");
        fetch("10.199.0.1").exits(7);
        developer
            .sandbox(&["-p", &port.to_string()], "true")
            .run()
            .exits(125)
            .says("cannot listen");
        server.send("\n");
        server.finish().exits(0);
        fetch("127.0.0.1").exits(7);
        let first = developer.agentrt(&["sessions", "--json"]).ok();
        let first: agentrt_integration::Value = first.lines().last().unwrap().parse().unwrap();
        let log = developer.agentrt(&["log", first["id"].as_str().unwrap(), "--json"]);
        agentrt_integration::Log::printed_by(log).has(json!({"kind": "ingress", "port": 3000}));
    }
}

#[test]
fn clients_that_knock_while_a_sandbox_starts_do_it_no_harm() {
    let developer = Developer::new();
    let is_over = AtomicBool::new(false);
    let statuses = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                drop(TcpStream::connect("127.0.0.1:8303"));
                thread::sleep(Duration::from_micros(200));
            }
        });
        let statuses = [(); 5].map(|()| developer.sandbox(&["-p", "8303"], "true").run().status);
        is_over.store(true, Ordering::Relaxed);
        statuses
    });
    assert_eq!(statuses, [0; 5]);
}

#[test]
fn a_host_port_leads_to_that_one_server_and_is_recorded() {
    let [port, on_ipv6, other] =
        ["127.0.0.1", "::1", "127.0.0.1"].map(|it| serve_on(it).to_string());
    for developer in Developer::both() {
        let flags = ["--host-port", &port, "--host-port", &on_ipv6];
        let fetch = |flags: &[&str], url: String| {
            developer.sandbox(flags, &format!("curl -fsS {url}")).run()
        };
        for url in [
            format!("localhost:{on_ipv6}"),
            format!("127.0.0.1:{port}"),
            format!("--noproxy '' localhost:{port}"),
        ] {
            fetch(&flags, url).says("from the host");
        }
        let number: u16 = port.parse().unwrap();
        developer.log().has(
            json!({"kind": "connect", "verdict": "allow", "host": "localhost", "port": number}),
        );
        fetch(&flags, format!("localhost:{other}")).fails();
        fetch(&flags, format!("--noproxy '' localhost:{other}")).fails();
        fetch(&[], format!("localhost:{port}")).fails();
        developer
            .sandbox(&["--host-port", &port, "-p", &port], "true")
            .run()
            .exits(125)
            .says("cannot both");
    }
}

#[test]
fn a_port_of_the_host_at_which_nothing_listens_fails_once_and_is_recorded() {
    let developer = Developer::new();
    for client in ["curl", "curl --noproxy ''"] {
        let fetch = format!("{client} -fsS localhost:8309");
        developer
            .sandbox(&["--host-port", "8309"], &fetch)
            .run()
            .fails();
        let log = developer.log();
        let record = log.has(json!({"kind": "connect", "host": "localhost", "port": 8309}));
        assert!(record.to_string().contains("refused"), "{record}");
        log.lacks(json!({"kind": "limit"}));
    }
}

#[test]
fn public_is_any_public_host_on_record_and_deny_beats_it() {
    mock::trust_on_the_machine();
    let developer = Developer::new();
    let [open, denied] = [(); 2].map(|()| Site::at(&mock::name(), mock::public_address().into()));
    let private = Site::start();
    let of_the_host = mock::name();
    sh("ip address add 203.0.113.9/32 dev lo").ok();
    dns::set(&of_the_host, &[[203, 0, 113, 9].into()]);
    let _listener = TcpListener::bind("203.0.113.9:80").unwrap();
    developer.write(
        "open.toml",
        format!(
            "[network]\nallow = ['@public']\ndeny = ['{}']\n",
            denied.name
        ),
    );
    let fetch = |url: &str| {
        developer
            .sandbox(
                &["--profile", "../open.toml"],
                &format!("curl -fsS -m 9 {url}"),
            )
            .run()
    };

    for closed in [
        &denied.name,
        &private.name,
        &private.address.to_string(),
        &of_the_host,
        "203.0.113.9",
    ] {
        fetch(closed).says("403");
    }
    fetch(&format!("{}:8080", open.name)).says("403");
    fetch(&open.address.to_string()).says(Site::GREETING);
    fetch(&format!("https://{}", open.name)).says(Site::GREETING);
    developer
        .agentrt(&["learn", "last"])
        .run()
        .says(&format!("\"{}\"", open.name))
        .never_says("@public");

    developer.write(
        "leaky.toml",
        "[[secrets]]\nenv = 'KEY'\nhosts = ['@public']\n",
    );
    developer
        .agentrt(&["profile", "check", "../leaky.toml"])
        .run()
        .fails()
        .says("name each host");
}
