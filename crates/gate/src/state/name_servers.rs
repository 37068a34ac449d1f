//! The name servers of one `resolv.conf`, asked one after the other as a C library asks them.

use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use hickory_proto::rr::Name;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{LookupIpStrategy, NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::time::sleep;

/// A container would cache nothing, and a service that restarts gets a new address.
const LONGEST_CACHED: Duration = Duration::from_secs(5);
const LONGEST_CACHED_ABSENCE: Duration = Duration::from_secs(1);
const CACHED_ANSWERS: u64 = 256;
/// A C library reads no more of the list.
const MOST_SERVERS: usize = 3;
/// For so long, a server that did not answer is asked last.
const DEMOTION: Duration = Duration::from_secs(30);
/// A server that takes this long may not be there at all.
const SUSPICION: Duration = Duration::from_millis(200);

pub struct NameServers {
    servers: Vec<Server>,
    timeout: Duration,
    rounds: usize,
}

struct Server {
    address: IpAddr,
    resolver: TokioResolver,
    silent_since: Cell<Option<Instant>>,
}

impl NameServers {
    /// Like the C library, this passes over a line that makes no sense.
    pub fn parse(resolv_conf: &[u8]) -> Self {
        let (file, _) = resolv_conf::Config::parse_with_errors(resolv_conf);
        let search = file
            .get_last_search_or_domain()
            .filter(|domain| *domain != ".");
        let search: Vec<_> = search.filter_map(|domain| domain.parse().ok()).collect();
        let timeout = Duration::from_secs(file.timeout.clamp(1, 30).into());
        let server = |address: IpAddr| {
            let alone = vec![NameServerConfig::udp_and_tcp(address)];
            let config = ResolverConfig::from_parts(None, search.clone(), alone);
            let mut builder =
                TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
            let options = builder.options_mut();
            options.ndots = file.ndots as usize;
            options.timeout = timeout;
            options.attempts = 0;
            options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
            options.use_hosts_file = ResolveHosts::Never;
            options.os_port_selection = true;
            options.cache_size = CACHED_ANSWERS;
            options.positive_max_ttl = Some(LONGEST_CACHED);
            options.negative_max_ttl = Some(LONGEST_CACHED_ABSENCE);
            Some(Server {
                address,
                resolver: builder.build().ok()?,
                silent_since: Cell::new(None),
            })
        };
        let addresses = file
            .get_nameservers_or_local()
            .into_iter()
            .take(MOST_SERVERS);
        Self {
            servers: addresses
                .filter_map(|address| server(address.into()))
                .collect(),
            timeout,
            rounds: file.attempts.clamp(1, 5) as usize,
        }
    }

    /// The first server that knows settles it, also if it knows that there is no such name.
    pub async fn addresses(&self, name: &Name) -> Result<Vec<IpAddr>, &'static str> {
        let mut servers: Vec<_> = self.servers.iter().collect();
        servers.sort_by_key(|it| {
            it.silent_since
                .get()
                .is_some_and(|time| time.elapsed() < DEMOTION)
        });
        for server in servers.iter().cycle().take(servers.len() * self.rounds) {
            // Past its own limit too, so that an answer for one family is not lost to silence on the other.
            let silence = sleep(self.timeout + SUSPICION);
            let asked = Instant::now();
            let answer = tokio::select! {
                answer = server.resolver.lookup_ip(name.clone()) => Some(answer),
                () = silence => None,
                Some(()) = is_absent(server.address) => None,
            };
            match answer {
                Some(Ok(answer)) => return Ok(answer.iter().collect()),
                Some(Err(error)) if error.is_no_records_found() => return Err("it has no address"),
                Some(Err(_)) if asked.elapsed() < self.timeout => {}
                _ => server.silent_since.set(Some(Instant::now())),
            }
        }
        Err("no name server answered")
    }
}

/// Returns once the network says that nothing listens there. Only a connected socket hears that, and
/// the resolver's are not. So this sends an empty datagram, which a server ignores.
async fn is_absent(server: IpAddr) -> Option<()> {
    sleep(SUSPICION).await;
    let any: IpAddr = match server {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).await.ok()?;
    socket.connect((server, 53)).await.ok()?;
    socket.send(&[]).await.ok()?;
    socket.ready(Interest::ERROR).await.ok().map(drop)
}
