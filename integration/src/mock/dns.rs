//! The name server of the machine and of its containers. It starts on first use, and serves every
//! test in the process, so tests keep to names of their own.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::thread;

use hickory_proto::op::{Message, OpCode, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};

use crate::outside;

pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 200, 0, 53);

#[derive(Default)]
struct Zone {
    addresses: HashMap<String, Vec<IpAddr>>,
    /// What replaces a name's addresses once it has been asked for them.
    next: HashMap<String, Vec<IpAddr>>,
    asked: Vec<String>,
}

fn zone() -> MutexGuard<'static, Zone> {
    static ZONE: LazyLock<Mutex<Zone>> = LazyLock::new(|| {
        let socket = outside(|| UdpSocket::bind((ADDRESS, 53))).unwrap();
        thread::spawn(move || serve(&socket));
        Mutex::default()
    });
    ZONE.lock().unwrap()
}

/// From now on, `name` resolves to `addresses`.
pub fn set(name: &str, addresses: &[IpAddr]) {
    zone().addresses.insert(name.into(), addresses.into());
}

/// `name` resolves to `first` for one A query, and to `then` ever after.
pub fn set_changing(name: &str, first: IpAddr, then: IpAddr) {
    set(name, &[first]);
    zone().next.insert(name.into(), vec![then]);
}

/// Whether any query so far had `name` in it, with a search domain after it or not.
pub fn was_asked(name: &str) -> bool {
    zone().asked.iter().any(|asked| asked.contains(name))
}

fn serve(socket: &UdpSocket) {
    let mut buffer = [0; 4096];
    while let Ok((length, client)) = socket.recv_from(&mut buffer) {
        if let Ok(query) = Message::from_vec(&buffer[..length]) {
            let _ = socket.send_to(&answer(&query).to_vec().unwrap(), client);
        }
    }
}

fn answer(query: &Message) -> Message {
    let mut reply = Message::response(query.metadata.id, OpCode::Query);
    reply.metadata.recursion_available = true;
    let mut zone = zone();
    for question in &query.queries {
        reply.add_query(question.clone());
        let name = question
            .name()
            .to_ascii()
            .trim_end_matches('.')
            .to_lowercase();
        match zone.addresses.get(&name) {
            None => reply.metadata.response_code = ResponseCode::NXDomain,
            Some(addresses) => reply.answers.extend(
                (addresses.iter().map(|&address| RData::from(address)))
                    .filter(|data| data.record_type() == question.query_type())
                    .map(|data| Record::from_rdata(question.name().clone(), 0, data)),
            ),
        }
        if question.query_type() == RecordType::A
            && let Some(next) = zone.next.remove(&name)
        {
            zone.addresses.insert(name.clone(), next);
        }
        zone.asked.push(name);
    }
    reply
}
