//! What loads, yet is probably not meant.

use crate::{Profile, Rule};

impl Profile {
    /// A line for each. A misspelt host would leave the real one without its rules, in silence.
    pub fn doubts(&self) -> Vec<String> {
        let allowed = &self.network.allow;
        let ruled: Vec<_> = self.network.http.iter().map(|rules| &rules.host).collect();
        let bound: Vec<_> = self.secrets.iter().flat_map(|it| &it.hosts).collect();
        let unreachable = ruled
            .iter()
            .chain(&bound)
            .filter(|host| !allowed.iter().any(|allowed| overlaps(allowed, host)))
            .map(|host| format!("{host} has HTTP rules or a secret, but is not in network.allow"));
        let beside = |hosts: &[&Rule], what: &str| -> Vec<_> {
            let uncovered = allowed
                .iter()
                .filter(|it| !it.is_public() && has_other_port(it, hosts));
            uncovered
                .map(|it| format!("{it} is allowed on a port that its {what} do not cover"))
                .collect()
        };
        unreachable
            .chain(beside(&ruled, "HTTP rules"))
            .chain(beside(&bound, "secrets"))
            .collect()
    }
}

fn overlaps(a: &Rule, b: &Rule) -> bool {
    a.host() == b.host() || a.matches_host(b.host()) || b.matches_host(a.host())
}

/// Whether `allowed` opens one of `hosts` on a port that none of them names.
fn has_other_port(allowed: &Rule, hosts: &[&Rule]) -> bool {
    let same: Vec<_> = hosts
        .iter()
        .filter(|host| overlaps(host, allowed))
        .collect();
    let ports = allowed.port().map_or([80, 443], |port| [port; 2]);
    !same.is_empty()
        && !ports
            .iter()
            .all(|port| same.iter().any(|host| host.matches_port(*port)))
}
