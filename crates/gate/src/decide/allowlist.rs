//! Host rules and address checks. Each step gives the token that the next one needs: only an
//! [`Admitted`] name is resolved, and only an [`AllowedTarget`] is dialled.

use std::fmt;
use std::net::IpAddr;

use agentrt_policy::address::{Class, classify, readings};
use agentrt_policy::{Host, HttpRule, Network, Rule};

use super::Refusal;

/// Where the workload wants to go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Destination {
    /// Whether a rule of inspection applies. One that names port 80 or 443 covers both, or the
    /// other would be a way round it.
    pub fn is_under(&self, rule: &Rule) -> bool {
        match self.port {
            80 | 443 => rule.matches(&self.host, 80) || rule.matches(&self.host, 443),
            port => rule.matches(&self.host, port),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// A destination that the host rules allow.
#[derive(Debug)]
pub struct Admitted {
    destination: Destination,
    /// A rule names it, rather than a wildcard above it.
    exact: bool,
}

impl Admitted {
    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Whether it is an address that has a rule of its own.
    pub fn is_named_address(&self) -> bool {
        self.exact && matches!(self.destination.host, Host::Address(_))
    }
}

/// An admitted destination whose addresses have been checked.
#[derive(Debug)]
pub struct AllowedTarget {
    destination: Destination,
    route: Route,
    /// Whether it has a public address, or one that only the upstream proxy knows.
    may_be_public: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    /// To one of these, of which there is at least one.
    Direct(Vec<IpAddr>),
    UpstreamProxy,
}

impl AllowedTarget {
    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    pub fn route(&self) -> &Route {
        &self.route
    }
}

/// The network policy in force.
pub struct Allowlist {
    network: Network,
    /// How many of the deny rules are the profile's. The rest came from `revoke`.
    fixed_denials: usize,
}

impl Allowlist {
    pub fn new(network: Network) -> Self {
        Self {
            fixed_denials: network.deny.len(),
            network,
        }
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    pub fn admit(&self, destination: &Destination) -> Result<Admitted, Refusal> {
        if destination.port == 0 {
            return Err(Refusal::PortZero);
        }
        let matches = |rule: &&Rule| rule.matches(&destination.host, destination.port);
        if self.network.deny.iter().any(|rule| matches(&rule)) {
            return Err(Refusal::Denied);
        }
        let rules = self.network.allow.iter().filter(matches);
        let exact = rules.map(|rule| !rule.is_wildcard()).max();
        Ok(Admitted {
            exact: exact.ok_or(Refusal::NotAllowed)?,
            destination: destination.clone(),
        })
    }

    /// Whether any port of `host` is open, which is all that a lookup can ask.
    pub fn admit_name(&self, host: &Host) -> Result<(), Refusal> {
        let rules = self.network.allow.iter();
        let mut open = rules.filter(|rule| rule.matches_host(host)).flat_map(ports);
        let denials = || self.network.deny.iter();
        if open.any(|port| !denials().any(|rule| rule.matches(host, port))) {
            Ok(())
        } else if denials().any(|rule| rule.matches_host(host)) {
            Err(Refusal::Denied)
        } else {
            Err(Refusal::NotAllowed)
        }
    }

    /// Whether the company's proxy carries this. It could not know a name without a dot, which is a
    /// service on the container's own network.
    pub fn is_proxied(&self, admitted: &Admitted) -> bool {
        let service =
            matches!(&admitted.destination.host, Host::Name(name) if !name.as_str().contains('.'));
        self.network.upstream_proxy.is_some() && !service
    }

    /// Keeps those of the destination's `addresses` that it may have. `own` are the host's.
    pub fn check(
        &self,
        admitted: Admitted,
        addresses: &[IpAddr],
        own: &[IpAddr],
    ) -> Result<AllowedTarget, Refusal> {
        let mut refusal = None;
        let mut kept = Vec::new();
        for address in addresses.iter().map(IpAddr::to_canonical) {
            match self.check_address(&admitted, address, own) {
                Ok(()) => kept.push(address),
                Err(why) => refusal = Some(why),
            }
        }
        let may_be_public = kept.is_empty() || kept.iter().copied().any(is_public);
        let route = match refusal {
            // The proxy picks the address, so each of them has to pass.
            None if self.is_proxied(&admitted) => Route::UpstreamProxy,
            _ if !self.is_proxied(&admitted) && !kept.is_empty() => Route::Direct(kept),
            Some(refusal) => return Err(refusal),
            None => return Err(Refusal::Upstream("the name has no address".into())),
        };
        Ok(AllowedTarget {
            destination: admitted.destination,
            route,
            may_be_public,
        })
    }

    /// Whether other sites may be behind `target`, and the profile wants them kept out. `dialled` is its
    /// address, where the gate chose one.
    pub fn is_shared(&self, target: &AllowedTarget, dialled: Option<IpAddr>) -> bool {
        let mut exempt = self.network.end_to_end.iter();
        dialled.map_or(target.may_be_public, is_public)
            && !exempt.any(|rule| target.destination.is_under(rule))
    }

    fn check_address(
        &self,
        admitted: &Admitted,
        address: IpAddr,
        own: &[IpAddr],
    ) -> Result<(), Refusal> {
        let readings = readings(address);
        let named_by = |rules: &[Rule]| {
            let port = admitted.destination.port;
            let exact = || rules.iter().filter(|rule| !rule.is_wildcard());
            let named = |it: IpAddr| exact().any(|rule| rule.matches(&it.into(), port));
            readings.clone().any(named)
        };
        if named_by(&self.network.deny) {
            return Err(Refusal::Denied);
        }
        let ranges = &self.network.private;
        let listed = |it: IpAddr| ranges.iter().any(|range| range.contains(&it));
        let kind = match classify(address) {
            Class::Unusable => "an unusable",
            _ if named_by(&self.network.allow) || readings.clone().any(listed) => return Ok(()),
            _ if readings.clone().any(|it| own.contains(&it)) => "the host's own",
            Class::Local => "a loopback, link-local or metadata",
            Class::Private if !admitted.exact => "a private",
            Class::Private | Class::Public => return Ok(()),
        };
        Err(Refusal::Address { address, kind })
    }

    /// The only requests that `destination` may get, if it has such rules.
    pub fn http_rules(&self, destination: &Destination) -> Option<Vec<&HttpRule>> {
        let entries = self.network.http.iter();
        let mut entries = entries
            .filter(|it| destination.is_under(&it.host))
            .peekable();
        entries.peek()?;
        Some(entries.flat_map(|entry| &entry.allow).collect())
    }

    /// Undoes an earlier `revoke` of the same or less, but yields to the profile's deny list.
    pub fn allow(&mut self, rule: Rule) -> Result<(), String> {
        let mut denials = self.network.deny.iter().enumerate();
        let lifted = |index, denial: &Rule| index >= self.fixed_denials && covers(&rule, denial);
        if let Some((index, denial)) =
            denials.find(|&(at, it)| covers(it, &rule) && !lifted(at, it))
        {
            return Err(if index < self.fixed_denials {
                format!("the profile denies {denial}, and deny beats allow; change the profile")
            } else {
                format!("{denial} was revoked; allow that rule again")
            });
        }
        let mut revoked = self.network.deny.split_off(self.fixed_denials);
        revoked.retain(|denial| !covers(&rule, denial));
        self.network.deny.append(&mut revoked);
        if !self.network.allow.contains(&rule) {
            self.network.allow.push(rule);
        }
        Ok(())
    }

    /// Afterwards nothing that `rule` matches is allowed. Where a wider rule stays, it is denied.
    pub fn revoke(&mut self, rule: Rule) -> Result<(), String> {
        let before = self.network.allow.len();
        self.network.allow.retain(|allowed| !covers(&rule, allowed));
        if self
            .network
            .allow
            .iter()
            .any(|allowed| overlap(allowed, &rule))
        {
            if !self.network.deny.contains(&rule) {
                self.network.deny.push(rule);
            }
        } else if self.network.allow.len() == before {
            let list: Vec<_> = self.network.allow.iter().map(Rule::to_string).collect();
            return Err(format!(
                "{rule} is not on the allowlist, which is [{}]",
                list.join(", ")
            ));
        }
        Ok(())
    }
}

fn is_public(address: IpAddr) -> bool {
    classify(address) == Class::Public
}

fn ports(rule: &Rule) -> [u16; 2] {
    rule.port().map_or([80, 443], |port| [port; 2])
}

fn covers_hosts(wide: &Rule, narrow: &Rule) -> bool {
    if narrow.is_wildcard() {
        wide.is_wildcard() && (wide.host() == narrow.host() || wide.matches_host(narrow.host()))
    } else {
        wide.matches_host(narrow.host())
    }
}

/// Whether `wide` matches everything that `narrow` does.
fn covers(wide: &Rule, narrow: &Rule) -> bool {
    covers_hosts(wide, narrow) && ports(narrow).iter().all(|port| ports(wide).contains(port))
}

fn overlap(one: &Rule, other: &Rule) -> bool {
    (covers_hosts(one, other) || covers_hosts(other, one))
        && ports(one).iter().any(|port| ports(other).contains(port))
}

#[cfg(test)]
mod tests;
