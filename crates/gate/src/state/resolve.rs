//! Resolving a name as a container on the outer network would.
//!
//! Engines write `resolv.conf` and `hosts` late, and again when a network is connected, so both are
//! looked at anew for each lookup.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use agentrt_policy::{Host, Name, UpstreamProxy};
use agentrt_protocol::inside::PROXY;

use super::NameServers;
use crate::decide::own::LOOPBACK;
use crate::decide::{Admitted, Refusal};
use crate::shared_file::read_whole;

/// Connections this close together share a lookup. Many servers give no lifetime for the absence of
/// an IPv6 address, and would be asked again for each.
const BURST: Duration = Duration::from_millis(50);

pub struct Resolver {
    servers: Reread<NameServers>,
    hosts: Reread<Vec<(Name, IpAddr)>>,
    burst: RefCell<Burst>,
}

impl Resolver {
    pub fn new(resolv_conf: Option<OwnedFd>, hosts: Option<OwnedFd>) -> Self {
        Self {
            servers: Reread::new(resolv_conf, NameServers::parse),
            hosts: Reread::new(hosts, parse_hosts),
            burst: RefCell::default(),
        }
    }

    /// It takes the token, so a denied name cannot be looked up.
    pub async fn addresses(&self, admitted: &Admitted) -> Result<Vec<IpAddr>, Refusal> {
        self.lookup(&admitted.destination().host).await
    }

    /// The operator chose this host, so no rule applies to it.
    pub async fn proxy_addresses(&self, proxy: &UpstreamProxy) -> Result<Vec<IpAddr>, Refusal> {
        self.lookup(&proxy.host).await
    }

    /// Where `host` is, if the engine's hosts file has it on loopback, as `--add-host NAME:127.0.0.1` does.
    /// No server is asked.
    pub fn loopback_addresses(&self, host: &Host) -> Option<Vec<IpAddr>> {
        let Host::Name(name) = host else {
            return None;
        };
        let hosts = self.hosts.get();
        let listed = hosts
            .iter()
            .filter(|(it, _)| it == name)
            .map(|(_, address)| *address);
        let own: Vec<_> = listed
            .filter(|it| it.is_loopback() && it != PROXY.ip())
            .collect();
        (!own.is_empty()).then_some(own)
    }

    async fn lookup(&self, host: &Host) -> Result<Vec<IpAddr>, Refusal> {
        let name = match host {
            Host::Address(address) => return Ok(vec![*address]),
            // Many a hosts file gives it one address, while a server listens on the other.
            Host::Name(name) if name.as_str() == "localhost" => return Ok(LOOPBACK.into()),
            Host::Name(name) => name,
        };
        let hosts = self.hosts.get();
        let listed = hosts.iter().filter(|(it, _)| it == name);
        let listed: Vec<_> = listed.map(|(_, address)| *address).collect();
        if !listed.is_empty() {
            return Ok(listed);
        }
        if let Some(known) = self.burst.borrow_mut().at(Instant::now()).get(name) {
            return Ok(known.clone());
        }
        let failed = |why: &str| Refusal::Upstream(format!("cannot resolve {name}: {why}"));
        let query = hickory_proto::rr::Name::from_ascii(name.as_str());
        let query = query.map_err(|_| failed("it is no DNS name"))?;
        let servers = self.servers.get();
        let addresses = Box::pin(servers.addresses(&query)).await.map_err(failed)?;
        let mut burst = self.burst.borrow_mut();
        burst
            .at(Instant::now())
            .insert(name.clone(), addresses.clone());
        Ok(addresses)
    }
}

/// The answers of the last moment.
#[derive(Default)]
struct Burst {
    end: Option<Instant>,
    answers: HashMap<Name, Vec<IpAddr>>,
}

impl Burst {
    fn at(&mut self, now: Instant) -> &mut HashMap<Name, Vec<IpAddr>> {
        if self.end.is_none_or(|end| end <= now) {
            (self.end, self.answers) = (Some(now + BURST), HashMap::new());
        }
        &mut self.answers
    }
}

pub fn parse_hosts(bytes: &[u8]) -> Vec<(Name, IpAddr)> {
    let mut entries = Vec::new();
    for line in String::from_utf8_lossy(bytes).lines() {
        let mut words = line.split('#').next().unwrap_or(line).split_whitespace();
        if let Some(Ok(address)) = words.next().map(str::parse) {
            entries.extend(words.filter_map(|name| Some((name.parse().ok()?, address))));
        }
    }
    entries
}

/// A file's size, and the time of its last change.
type Stamp = Option<(i64, i64, u64)>;

/// What a file says, parsed again whenever it has changed. An absent file is an empty one.
struct Reread<T> {
    file: Option<File>,
    parse: fn(&[u8]) -> T,
    parsed: RefCell<Option<(Stamp, Rc<T>)>>,
}

impl<T> Reread<T> {
    fn new(file: Option<OwnedFd>, parse: fn(&[u8]) -> T) -> Self {
        Self {
            file: file.map(File::from),
            parse,
            parsed: RefCell::default(),
        }
    }

    fn get(&self) -> Rc<T> {
        let status = self
            .file
            .as_ref()
            .and_then(|file| rustix::fs::fstat(file).ok());
        let stamp = status.map(|it| (it.st_size, it.st_ctime, it.st_ctime_nsec));
        let mut parsed = self.parsed.borrow_mut();
        parsed.take_if(|(then, _)| *then != stamp);
        let read = || {
            let bytes = self.file.as_ref().and_then(|file| read_whole(file).ok());
            (stamp, Rc::new((self.parse)(&bytes.unwrap_or_default())))
        };
        parsed.get_or_insert_with(read).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn use_does_not_prolong_a_burst() {
        let mut burst = Burst::default();
        let began = Instant::now();
        burst
            .at(began)
            .insert("a.test".parse().unwrap(), Vec::new());
        assert_eq!(burst.at(began + BURST / 2).len(), 1);
        assert_eq!(burst.at(began + BURST).len(), 0);
    }
}
