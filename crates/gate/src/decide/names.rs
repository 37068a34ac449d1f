//! The DNS stub's answers. It asks no server: an allowed name gets a synthetic address, which only
//! tells the gate, when a connection to it arrives, which name was meant.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};

use agentrt_policy::Host;
use agentrt_protocol::{Event, Verdict};
use hickory_proto::op::{Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};

use super::{Allowlist, Refusal};
use crate::limits;

/// 198.18.0.0/15, which is reserved for benchmarks and routed nowhere.
const FIRST: u32 = Ipv4Addr::new(198, 18, 0, 0).to_bits();
/// For clients that refuse an address which is not public. 11.0.0.0/8 is, and no service is known to use it.
const FIRST_PUBLIC: u32 = Ipv4Addr::new(11, 198, 0, 0).to_bits();
const RANGE: u32 = 1 << 17;
const TTL: u32 = 30;

/// The synthetic addresses in use. The oldest is forgotten first, long before it is given out again.
#[derive(Default)]
pub struct Names {
    addresses: HashMap<Host, Ipv4Addr>,
    hosts: HashMap<Ipv4Addr, Host>,
    by_age: VecDeque<Ipv4Addr>,
    last: u32,
}

impl Names {
    /// What the workload means by `address`.
    pub fn host_at(&self, address: IpAddr) -> Host {
        match address.to_canonical() {
            IpAddr::V4(address) => self.hosts.get(&address).cloned(),
            IpAddr::V6(_) => None,
        }
        .unwrap_or(address.into())
    }

    fn address_of(&mut self, host: &Host, allowlist: &Allowlist) -> Ipv4Addr {
        if let Some(&address) = self.addresses.get(host) {
            return address;
        }
        if self.by_age.len() >= limits::NAMES
            && let Some(oldest) = self
                .by_age
                .pop_front()
                .and_then(|it| self.hosts.remove(&it))
        {
            self.addresses.remove(&oldest);
        }
        let first = if allowlist.network().public_addresses {
            FIRST_PUBLIC
        } else {
            FIRST
        };
        let address = loop {
            self.last = (self.last + 1) % RANGE;
            let address = Ipv4Addr::from(first + self.last);
            // A rule that is an address keeps its meaning. Some clients shun .0 and .255.
            let spoken_for = allowlist.admit_name(&IpAddr::V4(address).into()).is_ok();
            if !spoken_for && !matches!(address.octets()[3], 0 | 255) {
                break address;
            }
        };
        self.addresses.insert(host.clone(), address);
        self.hosts.insert(address, host.clone());
        self.by_age.push_back(address);
        address
    }

    /// The answer to `question`, and its record.
    ///
    /// While an operator is `watching`, a name that could yet be allowed gets an address too. The
    /// attempt is then held when it connects, where its port is known and clients wait longer.
    pub fn answer(
        &mut self,
        question: &Question,
        allowlist: &Allowlist,
        watching: bool,
    ) -> (Vec<u8>, Event) {
        let Query {
            name, query_type, ..
        } = &question.query;
        // Escaped, so that a dot or an odd byte inside a label makes no valid name.
        let text = name.to_ascii();
        let host = question.host();
        let verdict = match &host {
            // Servers make these unasked, and no rule would cure them.
            _ if *query_type == RecordType::PTR => Err(Refusal::Ambiguous("a reverse lookup")),
            Some(host) => allowlist.admit_name(host),
            None => Err(Refusal::Ambiguous("not a host name")),
        };
        let known = verdict.is_ok() || watching && verdict == Err(Refusal::NotAllowed);
        let reply = match host.as_ref().filter(|_| known) {
            Some(host) if *query_type == RecordType::A => {
                let address = RData::A(self.address_of(host, allowlist).into());
                let record = Record::from_rdata(name.clone(), TTL, address);
                question.reply(ResponseCode::NoError, Some(record))
            }
            Some(_) => question.reply(ResponseCode::NoError, None),
            None => question.reply(ResponseCode::NXDomain, None),
        };
        let event = Event::Dns {
            verdict: if verdict.is_ok() {
                Verdict::Allow
            } else {
                Verdict::Deny
            },
            host: host.map_or(text, |host| host.to_string()),
            record: query_type.to_string(),
            reason: verdict.err().map(|refusal| refusal.reason()),
        };
        (reply, event)
    }
}

/// A well-formed query.
pub struct Question {
    metadata: Metadata,
    query: Query,
}

impl Question {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let Message {
            metadata, queries, ..
        } = Message::from_vec(bytes).ok()?;
        let [query] = queries.try_into().ok()?;
        (metadata.message_type == MessageType::Query && metadata.op_code == OpCode::Query)
            .then_some(Self { metadata, query })
    }

    pub fn host(&self) -> Option<Host> {
        self.query.name.to_ascii().parse().map(Host::Name).ok()
    }

    /// The answer and its record, for the name of one of the workload's own servers.
    pub fn answer_with(&self, host: &Host, addresses: &[IpAddr]) -> (Vec<u8>, Event) {
        let data = addresses
            .iter()
            .find_map(|address| match (*address, self.query.query_type) {
                (IpAddr::V4(address), RecordType::A) => Some(RData::A(address.into())),
                (IpAddr::V6(address), RecordType::AAAA) => Some(RData::AAAA(address.into())),
                _ => None,
            });
        let record = data.map(|data| Record::from_rdata(self.query.name.clone(), TTL, data));
        let event = Event::Dns {
            verdict: Verdict::Allow,
            host: host.to_string(),
            record: self.query.query_type.to_string(),
            reason: None,
        };
        (self.reply(ResponseCode::NoError, record), event)
    }

    pub fn refuse(&self) -> Vec<u8> {
        self.reply(ResponseCode::Refused, None)
    }

    fn reply(&self, code: ResponseCode, record: Option<Record>) -> Vec<u8> {
        let mut reply = Message::response(self.metadata.id, OpCode::Query);
        reply.metadata = Metadata::response_from_request(&self.metadata);
        reply.metadata.response_code = code;
        reply.metadata.recursion_available = true;
        reply.add_query(self.query.clone()).add_answers(record);
        reply.to_vec().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use agentrt_policy::Network;
    use hickory_proto::rr::Name;
    use proptest::prelude::*;

    use super::*;

    fn allowlist() -> Allowlist {
        Allowlist::new(Network {
            allow: vec![
                "*.wild.test".parse().unwrap(),
                "198.18.0.1".parse().unwrap(),
            ],
            ..Network::default()
        })
    }

    fn query(labels: &[&[u8]], kind: RecordType) -> Vec<u8> {
        let mut message = Message::query();
        let name = Name::from_labels(labels.iter().copied()).unwrap();
        message.add_query(Query::query(name, kind));
        message.to_vec().unwrap()
    }

    fn ask(
        names: &mut Names,
        labels: &[&[u8]],
        kind: RecordType,
    ) -> (ResponseCode, Option<IpAddr>) {
        let question = Question::parse(&query(labels, kind)).unwrap();
        let reply = Message::from_vec(&names.answer(&question, &allowlist(), false).0).unwrap();
        let address = reply
            .answers
            .first()
            .and_then(|record| record.data.ip_addr());
        (reply.metadata.response_code, address)
    }

    #[test]
    fn an_allowed_name_has_one_address_that_leads_back_to_it() {
        let names = &mut Names::default();
        let (_, address) = ask(names, &[b"A", b"Wild", b"test"], RecordType::A);
        assert_eq!(address, "198.18.0.2".parse().ok());
        assert_eq!(
            ask(names, &[b"a", b"wild", b"test"], RecordType::A).1,
            address
        );
        assert_eq!(names.host_at(address.unwrap()).to_string(), "a.wild.test");
        let other_type = ask(names, &[b"a", b"wild", b"test"], RecordType::TXT);
        assert_eq!(other_type, (ResponseCode::NoError, None));
    }

    #[test]
    fn odd_labels_are_no_names() {
        let cases: [&[&[u8]]; 4] = [
            &[b"a.wild", b"test"],
            &[b"a\0", b"wild", b"test"],
            &[b"\xc3\xa9", b"wild", b"test"],
            &[],
        ];
        for labels in cases {
            let answer = ask(&mut Names::default(), labels, RecordType::A);
            assert_eq!(answer, (ResponseCode::NXDomain, None), "{labels:?}");
        }
    }

    #[test]
    fn a_flood_of_names_is_forgotten_oldest_first() {
        let mut names = Names::default();
        let allowlist = allowlist();
        let mut give =
            |n| names.address_of(&format!("n{n}.wild.test").parse().unwrap(), &allowlist);
        let given: Vec<IpAddr> = (0..=limits::NAMES).map(|n| give(n).into()).collect();
        assert_eq!(names.addresses.len(), limits::NAMES);
        assert_eq!(names.host_at(given[0]), Host::Address(given[0]));
        assert_eq!(names.host_at(given[1]).to_string(), "n1.wild.test");
    }

    proptest! {
        #![proptest_config(crate::decide::seeded())]

        #[test]
        fn a_damaged_query_gets_an_address_only_for_an_allowed_name(at in 0..29usize, byte: u8) {
            let mut bytes = query(&[b"a", b"wild", b"test"], RecordType::A);
            bytes[at] = byte;
            let mut names = Names::default();
            if let Some(question) = Question::parse(&bytes) {
                names.answer(&question, &allowlist(), false);
            }
            prop_assert!(names.hosts.values().all(|host| host.to_string().ends_with(".wild.test")));
        }
    }
}
