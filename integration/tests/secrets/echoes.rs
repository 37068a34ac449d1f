//! A server that repeats the real value.

use std::io::Write;
use std::thread;
use std::time::Duration;

use agentrt_integration::mock::reply::{self, Response};
use agentrt_integration::mock::{Request, Site};
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};

use crate::{PLACEHOLDER, TOKEN, last_header, lending_for, python};

/// Echoes the Authorization header in the way that the path names, whatever the client accepts.
fn echo(request: &Request) -> Response {
    let credential = request.headers()["authorization"].to_str().unwrap();
    let text = format!("<{credential}>");
    let compressed =
        |coding, body: Vec<u8>| reply::with(200, &[("content-encoding", coding)], body);
    match request.uri().path() {
        "/header" => reply::with(
            200,
            &[("x-echo", &text), ("set-cookie", "session=earned")],
            "",
        ),
        "/trailer" => {
            let (response, feed) = reply::streamed(&[("trailer", "x-echo")]);
            feed.end_with(&[("x-echo", &text)]);
            response
        }
        "/trickle" => {
            let (response, feed) = reply::streamed(&[]);
            thread::spawn(move || {
                for byte in text.bytes() {
                    feed.send(vec![byte]);
                    thread::sleep(Duration::from_millis(2));
                }
            });
            response
        }
        "/gzip" => {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
            encoder.write_all(text.as_bytes()).unwrap();
            compressed("gzip", encoder.finish().unwrap())
        }
        "/deflate" => {
            let mut encoder = ZlibEncoder::new(Vec::new(), Compression::best());
            encoder.write_all(text.as_bytes()).unwrap();
            compressed("deflate", encoder.finish().unwrap())
        }
        "/brotli" => compressed("br", text.into()),
        _ => reply::ok(text),
    }
}

#[test]
fn an_echo_is_replaced_however_it_is_sent() {
    let site = Site::start().answering(echo);
    let run = lending_for(&site, &[]);
    let (sealed, control) = (run.start(), run.control().start());
    let held = sealed.exec("echo $API_TOKEN").ok();
    let fetch = |flags: &str, path: &str| {
        format!(
            "curl -sSi {flags} -H \"Authorization: Bearer $API_TOKEN\" https://{}/{path}",
            site.name
        )
    };
    for path in ["body", "header", "trickle", "gzip", "deflate", "trailer"] {
        // Only HTTP/2 carries trailers unasked.
        for version in ["--http2", "--http1.1"]
            .iter()
            .take(if path == "trailer" { 1 } else { 2 })
        {
            let fetch = fetch(&format!("--compressed {version}"), path);
            let answer = sealed.exec(&fetch);
            answer
                .exits(0)
                .says(&format!("<Bearer {held}>"))
                .never_says(TOKEN)
                .never_says("earned");
            assert_eq!(last_header(&site, "accept-encoding"), "identity");
            control.exec(&fetch).says(TOKEN);
        }
    }
    sealed
        .exec(&fetch("", "brotli"))
        .says("502")
        .never_says(TOKEN);
    control.exec(&fetch("", "brotli")).says(TOKEN);

    let basic = format!(
        "curl -sS -u git:$API_TOKEN https://{}/ | tr -d '<>' | cut -c7- | base64 -d",
        site.name
    );
    assert_eq!(sealed.exec(&basic).ok(), format!("git:{held}"));
    assert_eq!(control.exec(&basic).ok(), format!("git:{TOKEN}"));
}

#[test]
fn an_echo_in_a_websocket_message_is_replaced() {
    let site = Site::start();
    let run = lending_for(&site, &[]);
    let program = r#"
import asyncio, os, sys, websockets
async def talk():
    headers = {"Authorization": "Bearer " + os.environ["API_TOKEN"]}
    async with websockets.connect(f"wss://{sys.argv[1]}/", extra_headers=headers) as socket:
        print(await socket.recv())
        for message in ("ends as the token starts: tok", b"\0" * 300_000):
            await socket.send(message)
            assert await socket.recv() == message
asyncio.run(talk())
"#;
    python(&run.start(), program, &site.name)
        .exits(0)
        .says(PLACEHOLDER)
        .never_says(TOKEN);
    assert_eq!(
        last_header(&site, "authorization"),
        format!("Bearer {TOKEN}")
    );
    python(&run.control().start(), program, &site.name).says(TOKEN);
}
