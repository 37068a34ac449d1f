//! The DNS stub's sockets, and its rate limit.

use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::rc::Rc;
use std::time::Instant;

use socket2::Socket;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::decide::Refusal;
use crate::decide::names::Question;
use crate::inner::STUB;
use crate::limits;
use crate::state::{Gate, Limit};

/// More than any honest query needs.
const QUERY_BYTES: usize = 1024;

pub fn start(
    gate: &Rc<Gate>,
    queries: std::net::UdpSocket,
    answers: Option<Rc<Socket>>,
) -> io::Result<()> {
    let gate = gate.clone();
    let queries = UdpSocket::from_std(queries)?;
    spawn_local(async move {
        let mut query = [0; QUERY_BYTES];
        loop {
            if let Ok((length, SocketAddr::V4(client))) = queries.recv_from(&mut query).await
                && let Some(answer) = answer(&gate, &query[..length])
            {
                // An answer that is lost is asked for again.
                let _ = match &answers {
                    Some(raw) => raw.send_to(&datagram(client, &answer), &client.into()),
                    None => queries.send_to(&answer, client).await,
                };
            }
        }
    });
    Ok(())
}

pub async fn serve_stream(gate: &Gate, mut client: TcpStream) {
    let (mut queries, mut answers) = client.split();
    let mut next = async || exchange(&mut queries, &mut answers, |query| answer(gate, query)).await;
    while let Ok(Some(())) = timeout(limits::PATIENCE, next()).await {}
}

/// One query on a stream and its answer, each after its length. `None` ends the stream.
pub async fn exchange(
    queries: &mut (impl AsyncRead + Unpin),
    answers: &mut (impl AsyncWrite + Unpin),
    answer: impl FnOnce(&[u8]) -> Option<Vec<u8>>,
) -> Option<()> {
    let length = usize::from(queries.read_u16().await.ok()?);
    let mut query = (length <= QUERY_BYTES).then(|| vec![0; length])?;
    queries.read_exact(&mut query).await.ok()?;
    let answer = answer(&query)?;
    let framed = [&(answer.len() as u16).to_be_bytes(), &answer[..]].concat();
    answers.write_all(&framed).await.ok()
}

fn answer(gate: &Gate, query: &[u8]) -> Option<Vec<u8>> {
    let question = Question::parse(query)?;
    if !gate.lookup_rate.admits(Instant::now()) {
        gate.record_limit(Limit::DnsRate);
        return Some(question.refuse());
    }
    let allowlist = gate.allowlist.borrow();
    let watched = *gate.watched.borrow();
    let host = question
        .host()
        .filter(|host| allowlist.admit_name(host) == Err(Refusal::NotAllowed));
    let inside = host
        .as_ref()
        .and_then(|host| gate.resolver.loopback_addresses(host));
    let (answer, event) = match host.zip(inside) {
        Some((host, addresses)) => question.answer_with(&host, &addresses),
        None => gate
            .names
            .borrow_mut()
            .answer(&question, &allowlist, watched),
    };
    gate.record(event);
    Some(answer)
}

/// An IPv4 packet from the stub's port 53. The kernel fills in its length, id and checksum, and UDP
/// may go without one.
fn datagram(client: SocketAddrV4, payload: &[u8]) -> Vec<u8> {
    let ip = [0x45, 0, 0, 0, 0, 0, 0, 0, 64, libc::IPPROTO_UDP as u8, 0, 0];
    let addresses = [STUB.ip().octets(), client.ip().octets()];
    let udp = [STUB.port(), client.port(), 8 + payload.len() as u16, 0].map(u16::to_be_bytes);
    [&ip, addresses.as_flattened(), udp.as_flattened(), payload].concat()
}
