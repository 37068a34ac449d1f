//! The gate falls back between name servers as a C library does.

use std::net::UdpSocket;
use std::thread;

use agentrt_integration::mock::{self, Site, dns};
use agentrt_integration::{Profile, Run, outside};

/// A name server that gives every query this response code, or no answer.
fn answering(code: Option<u8>) -> String {
    let address = mock::private_address();
    let socket = outside(|| UdpSocket::bind((address, 53)).unwrap());
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut query) {
            if let Some(code) = code.filter(|_| length > 12) {
                (query[2], query[3]) = (query[2] | 0x80, 0x80 | code);
                let _ = socket.send_to(&query[..length], client);
            }
        }
    });
    address.to_string()
}

#[test]
fn the_second_answers_when_the_first_is_silent_absent_or_refuses() {
    let site = Site::start();
    let fetch = |first: &str| {
        let flags = [
            format!("--dns={first}"),
            format!("--dns={}", dns::ADDRESS),
            "--dns-option=timeout:2".into(),
        ];
        let run = Run::toolbox()
            .profile(&Profile::allowing(&[&site.name]))
            .flags(flags);
        let script = format!("curl -sS http://{}/", site.name);
        [run.sh(&script), run.control().sh(&script)].map(|it| it.contains(Site::GREETING))
    };
    let (refused, server_failure, no_such_name) = (5, 2, 3);
    let absent = mock::private_address().to_string();
    for first in [
        answering(None),
        absent,
        answering(Some(refused)),
        answering(Some(server_failure)),
    ] {
        assert_eq!(fetch(&first), [true, true], "{first}");
    }
    assert_eq!(fetch(&answering(Some(no_such_name))), [false, false]);
}
