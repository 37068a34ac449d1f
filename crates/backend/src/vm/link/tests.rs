use std::io::Write;
use std::os::unix::net::UnixStream;

use agentrt_linux::child::memory_file;

use super::*;

/// Both ends, each with a thread that listens.
fn connected() -> [Arc<Link>; 2] {
    let (one, other) = UnixStream::pair().unwrap();
    let links = [Link::new(one, Side::Host), Link::new(other, Side::Guest)];
    for link in links.clone() {
        thread::spawn(move || link.listen(|()| Ok(())));
    }
    links
}

fn frame(kind: u8, flow: FlowId, number: usize, bytes: &[u8]) -> Vec<u8> {
    let number = (number as u32).to_le_bytes();
    [&[kind][..], &flow.to_le_bytes(), &number, bytes].concat()
}

/// Why a link with the flow 0 in each direction stops, when its peer sends `bytes` and hangs up.
fn reason_for(bytes: Vec<u8>) -> String {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    thread::spawn(move || theirs.write_all(&bytes));
    let link = Link::new(ours, Side::Host);
    let _flows = link.duplex(0).unwrap();
    let error = link.listen(|_: u8| Ok(()));
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "it hung up".into(),
        _ => error.to_string(),
    }
}

#[test]
fn a_flow_that_nobody_reads_holds_up_no_other() {
    let [host, guest] = connected();
    let content = Vec::from_iter((0..1_000_000_u32).map(|it| (it % 251) as u8));
    let [unread, read] = [0, 2].map(|id| {
        let (reader, writer) = io::pipe().unwrap();
        guest.receiver(id).unwrap().lead_to(writer).unwrap();
        let source = memory_file(&content).unwrap();
        host.sender(id).unwrap().feed_from(source).unwrap();
        reader
    });
    for mut reader in [read, unread] {
        let mut arrived = Vec::new();
        reader.read_to_end(&mut arrived).unwrap();
        assert!(arrived == content);
    }
}

#[test]
fn a_sink_that_closes_gives_the_writer_a_broken_pipe() {
    let [host, guest] = connected();
    let sink = io::pipe().unwrap().1;
    host.receiver(1).unwrap().lead_to(sink).unwrap();
    let (source, mut writer) = io::pipe().unwrap();
    guest.sender(1).unwrap().feed_from(source).unwrap();
    let error = io::copy(&mut io::repeat(0), &mut writer).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::BrokenPipe);
}

#[test]
fn after_a_flush_the_sink_has_all_that_was_sent() {
    let [host, guest] = connected();
    let sink = Arc::new(memory_file(b"").unwrap());
    host.receiver(1).unwrap().lead_to(sink.clone()).unwrap();
    let sender = guest.sender(1).unwrap();
    let source = memory_file(&[7; 500_000]).unwrap();
    while sender.pour_some(source.as_fd()).is_some() {}
    sender.flush();
    assert_eq!(sink.metadata().unwrap().len(), 500_000);
}

#[test]
fn closing_ends_the_flows_that_are_opened_later_too() {
    let [host, _guest] = connected();
    let early = host.duplex(0).unwrap();
    host.close();
    for duplex in [early, host.duplex(2).unwrap()] {
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        duplex.carry(theirs);
        assert_eq!(ours.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn a_peer_that_breaks_the_rules_ends_the_link() {
    let piece = frame(DATA, 0, PIECE, &[0; PIECE]);
    let lawful = [
        frame(MESSAGE, 0, 1, b"7"),
        piece.repeat(WINDOW / PIECE),
        frame(DATA, 99, 1, b"x"),
        frame(CREDIT, 99, 5, b""),
    ];
    assert_eq!(reason_for(lawful.concat()), "it hung up");
    for (bytes, reason) in [
        (frame(9, 0, 0, b""), "a frame is of no known kind"),
        (frame(MESSAGE, 0, 4_000_000_000, b""), "a frame is too long"),
        (frame(DATA, 0, PIECE + 1, b""), "a frame is too long"),
        (
            frame(MESSAGE, 0, 6, b"\"\x1b[2J\""),
            "a message makes no sense",
        ),
        (
            piece.repeat(WINDOW / PIECE + 1),
            "a flow has more data than it has credit",
        ),
        (
            frame(CREDIT, 0, 1, b""),
            "a flow has credit for data that it never had",
        ),
    ] {
        assert_eq!(reason_for(bytes), reason);
    }
}
