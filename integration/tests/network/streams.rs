//! Protocols that need more than a request and a response.

use std::io::{self, Read, Write};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use agentrt_integration::Profile;
use agentrt_integration::mock::{Site, Tcp, reply, trusting_toolbox};
use rustix::net::sockopt::set_socket_linger;

use crate::{PROXIED_AND_CAPTURED, python};

fn allowing(rule: &str) -> agentrt_integration::Container {
    trusting_toolbox()
        .profile(&Profile::allowing(&[rule]))
        .start()
}

#[test]
fn websocket() {
    let site = Site::start();
    let program = r#"
import asyncio, sys, websockets
async def talk(url):
    async with websockets.connect(url) as socket:
        for message in ("GET / HTTP/1.1\r\nHost: other.test\r\n\r\n", b"\0" * 300_000):
            await socket.send(message)
            assert await socket.recv() == message
for scheme in ("ws", "wss"):
    asyncio.run(talk(f"{scheme}://{sys.argv[1]}/"))
"#;
    python(&allowing(&site.name), program, &[&site.name]).ok();
    assert_eq!(site.requests().len(), 2);
}

#[test]
fn http2_with_the_trailers_that_grpc_needs() {
    let site = Site::start().answering(|_| {
        let (response, feed) = reply::streamed(&[("content-type", "application/grpc")]);
        feed.send("message");
        feed.end_with(&[("grpc-status", "0")]);
        response
    });
    let sealed = allowing(&site.name);
    for way in PROXIED_AND_CAPTURED {
        for how in ["--http2 https", "--http2-prior-knowledge -p http"] {
            let call = format!(
                "curl -fsSi {way} -H 'TE: trailers' -d call {how}://{}/",
                site.name
            );
            sealed
                .exec(&call)
                .says("HTTP/2 200")
                .says("message")
                .says("grpc-status: 0");
        }
    }
    assert!(
        site.requests()
            .iter()
            .all(|it| it.headers()["te"] == "trailers" && it.body() == "call")
    );
}

#[test]
fn a_half_close_passes_and_a_large_stream_arrives_whole() {
    let server = Tcp::start(7000, Tcp::echo);
    let script = format!(
        "head -c 30000000 /dev/urandom >/tmp/sent && nc -N {} 7000 </tmp/sent >/tmp/back &&
         {{ echo '{}'; cat /tmp/sent; echo bye; }} | cmp - /tmp/back",
        server.name,
        Tcp::BANNER
    );
    allowing(&server.rule()).exec(&script).ok();
}

#[test]
fn a_servers_reset_is_not_passed_off_as_an_end() {
    let server = Tcp::start(7000, |mut stream| {
        stream.write_all(b"half")?;
        stream.read_exact(&mut [0])?;
        set_socket_linger(&stream, Some(Duration::ZERO)).map_err(io::Error::from)
    });
    let program = "import socket, sys; s = socket.create_connection((sys.argv[1], 7000)); \
                   print(s.recv(4)); s.send(b'x'); s.recv(1)";
    let read = python(&allowing(&server.rule()), program, &[&server.name]);
    read.says("half").says("ConnectionResetError");
}

/// The silence outlasts every timer that the gate has, the longest being 30 seconds.
#[test]
fn an_event_stream_passes_at_once_and_survives_silence() {
    let (opened, feeds) = mpsc::channel();
    let opened = Mutex::new(opened);
    let site = Site::start().answering(move |_| {
        let (response, feed) = reply::streamed(&[("content-type", "text/event-stream")]);
        feed.send("data: first\n\n");
        opened.lock().unwrap().send(feed).unwrap();
        response
    });
    let sealed = allowing(&site.name);
    let mut clients = Vec::new();
    for way in PROXIED_AND_CAPTURED {
        for scheme in ["http", "https"] {
            let listen = format!("curl -fsSN {way} {scheme}://{}/", site.name);
            let mut client = sealed.exec_with(&[], &["sh", "-c", &listen]).spawn();
            client.wait_for("data: first");
            clients.push(client);
        }
    }
    thread::sleep(Duration::from_secs(33));
    feeds
        .try_iter()
        .for_each(|feed| feed.send("data: last\n\n"));
    for client in clients {
        client.finish().exits(0).says("data: last");
    }
}
