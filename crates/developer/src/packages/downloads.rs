//! Finding the hosts from which a registry serves its files, by asking it for a well-known package.
//!
//! The registry is a remote server, so its answers can add hosts, but none that is this machine or its link.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use agentrt_policy::address::{Class, classify};
use agentrt_policy::{Host, Rule};
use anyhow::{Context, Result, bail};
use serde_json::Value;
use ureq::http::Response;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, Body};
use url::Url;

use super::managers::Protocol;
use super::rule_for;

const PATIENCE: Duration = Duration::from_secs(10);
const MOST_REDIRECTS: usize = 5;
const LARGEST_PAGE: u64 = 8 << 20;

struct Probe<'a> {
    client: Agent,
    registry: &'a Url,
    hosts: BTreeSet<Rule>,
}

/// Also returns why there may be more.
pub fn hosts_of(
    registry: &Url,
    protocol: Protocol,
    roots: &[PathBuf],
) -> (BTreeSet<Rule>, Option<String>) {
    let mut probe = Probe {
        client: client(roots),
        registry,
        hosts: BTreeSet::new(),
    };
    let outcome = probe.run(protocol);
    (probe.hosts, outcome.err().map(|error| format!("{error:#}")))
}

fn client(roots: &[PathBuf]) -> Agent {
    let system = rustls_native_certs::load_native_certs().certs;
    let mut certificates: Vec<_> = system
        .iter()
        .map(|it| Certificate::from_der(it).to_owned())
        .collect();
    for pem in roots.iter().filter_map(|path| fs::read(path).ok()) {
        certificates.extend(parse_pem(&pem).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        }));
    }
    #[expect(
        deprecated,
        reason = "the other provider needs more than a C compiler to build"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::new_with_certs(&certificates));
    let config = Agent::config_builder()
        .tls_config(tls.unversioned_rustls_crypto_provider(provider).build())
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(PATIENCE))
        .user_agent(concat!("agentrt/", env!("CARGO_PKG_VERSION")));
    config.build().into()
}

fn is_local(rule: &Rule) -> bool {
    match rule.host() {
        Host::Address(address) => classify(*address) >= Class::Local,
        Host::Name(name) => name.as_str().rsplit('.').next() == Some("localhost"),
    }
}

impl Probe<'_> {
    fn run(&mut self, protocol: Protocol) -> Result<()> {
        let file = match protocol {
            Protocol::PythonIndex => {
                let (url, page) = self.page("six/")?;
                let links = page
                    .split("href=")
                    .skip(1)
                    .filter_map(|it| it.split(['"', '\'']).nth(1));
                let link = links
                    .filter(|it| it.contains(".whl") || it.contains(".tar.gz"))
                    .last();
                url.join(link.context("its page for `six` lists no file")?)?
            }
            Protocol::Npm => {
                let (url, page) = self.page("is-number")?;
                let package: Value = serde_json::from_str(&page)?;
                let mut versions = package["versions"].as_object().into_iter().flatten();
                let tarball = versions.find_map(|(_, it)| it["dist"]["tarball"].as_str());
                url.join(tarball.context("its page for `is-number` lists no file")?)?
            }
            Protocol::CargoIndex => {
                let (url, page) = self.page("config.json")?;
                let config: Value = serde_json::from_str(&page)?;
                url.join(&crate_at(
                    config["dl"]
                        .as_str()
                        .context("its config.json has no `dl`")?,
                ))?
            }
            // A proxy may serve small modules itself, and send a client elsewhere for large ones.
            Protocol::GoProxy => self.beneath("github.com/aws/aws-sdk-go/@v/v1.55.5.zip")?,
            Protocol::Gems => self.beneath("gems/rake-13.0.6.gem")?,
            Protocol::Conda => self.beneath("repodata.json")?,
            Protocol::Plain => self.registry.clone(),
        };
        self.get(file).map(drop)
    }

    fn beneath(&self, path: &str) -> Result<Url> {
        Ok(format!("{}/{path}", self.registry.as_str().trim_end_matches('/')).parse()?)
    }

    /// A page of the registry, and where it was found.
    fn page(&mut self, path: &str) -> Result<(Url, String)> {
        let (url, mut response) = self.get(self.beneath(path)?)?;
        if !response.status().is_success() {
            bail!("it answers {} for {}", response.status(), url.path());
        }
        Ok((
            url,
            response
                .body_mut()
                .with_config()
                .limit(LARGEST_PAGE)
                .read_to_string()?,
        ))
    }

    /// Follows redirects, and notes each host on the way. The body is not read.
    fn get(&mut self, mut url: Url) -> Result<(Url, Response<Body>)> {
        for _ in 0..=MOST_REDIRECTS {
            let rule = rule_for(&url).context("it names a place that is not on the web")?;
            if is_local(&rule) && rule_for(self.registry).is_none_or(|it| it.host() != rule.host())
            {
                bail!("it names {rule}, a local address, which is left out");
            }
            self.hosts.insert(rule);
            url.set_fragment(None);
            let response = self
                .client
                .get(url.as_str())
                .header("accept", "text/html, */*;q=0.5")
                .call()?;
            let location = response
                .headers()
                .get("location")
                .and_then(|it| it.to_str().ok());
            match (response.status().as_u16(), location) {
                (301..=308, Some(location)) => url = url.join(location)?,
                (401, _) => bail!("it wants a credential; lend one with [[secrets]] in a profile"),
                _ => return Ok((url, response)),
            }
        }
        bail!("it redirects more than {MOST_REDIRECTS} times")
    }
}

/// The address of one crate, from the template in an index's `config.json`.
fn crate_at(template: &str) -> String {
    if !template.contains('{') {
        return format!("{}/itoa/1.0.0/download", template.trim_end_matches('/'));
    }
    let markers = [
        ("{crate}", "itoa"),
        ("{version}", "1.0.0"),
        ("{prefix}", "it/oa"),
        ("{lowerprefix}", "it/oa"),
        ("{sha256-checksum}", "0"),
    ];
    markers
        .iter()
        .fold(template.into(), |url: String, (marker, value)| {
            url.replace(marker, value)
        })
}

#[test]
fn this_machine_and_its_link_are_local() {
    for (rule, expected) in [
        ("169.254.169.254", true),
        ("[::1]:81", true),
        ("a.localhost", true),
        ("10.0.0.1", false),
        ("a.test", false),
    ] {
        assert_eq!(is_local(&rule.parse().unwrap()), expected, "{rule}");
    }
}
