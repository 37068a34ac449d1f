//! `network.upstream_proxy`

use agentrt_integration::mock::{self, Proxy, Site, dns, trusting_toolbox};
use agentrt_integration::{Container, Profile};

use crate::{PROXIED_AND_CAPTURED, connect};

fn behind(proxy: &Proxy, credentials: &str, rule: &str) -> Container {
    let url = format!("http://{credentials}@{}", proxy.server.rule());
    let profile = Profile::new(format!(
        "[network]\nallow = ['{rule}']\nupstream_proxy = '{url}'"
    ));
    trusting_toolbox().profile(&profile).start()
}

#[test]
fn allowed_traffic_goes_through_it_with_credentials_that_the_workload_never_sees() {
    let site = Site::start();
    let (name, proxy) = (&site.name, Proxy::leading_to(site.address));
    // Only the proxy knows the way.
    dns::set(name, &[]);
    let sealed = behind(&proxy, Proxy::CREDENTIALS, name);
    for way in PROXIED_AND_CAPTURED {
        for scheme in ["http", "https"] {
            sealed
                .exec(&format!("curl -fsS {way} {scheme}://{name}/"))
                .says(Site::GREETING);
        }
    }
    let pair = [format!("GET http://{name}/"), format!("CONNECT {name}:443")];
    assert_eq!(proxy.request_lines(), [pair.clone(), pair].concat());

    let everything = format!("env; cat /dev/agentrt/policy; curl -si http://{name}/forbidden");
    let seen = sealed.exec(&everything);
    seen.says("Proxy-Authorization: Basic hidden");
    sealed.log().has(connect("allow", name));
    for secret in ["open-sesame", &Proxy::token()] {
        seen.never_says(secret);
        assert!(!sealed.log().to_string().contains(secret));
    }
}

#[test]
fn policy_is_applied_first() {
    let wild = mock::name();
    let private = Site::at(&format!("inner.{wild}"), mock::private_address().into());
    let proxy = Proxy::leading_to(private.address);
    let sealed = behind(&proxy, Proxy::CREDENTIALS, &format!("*.{wild}"));
    for host in ["other.test", &private.name] {
        sealed
            .exec(&format!("curl -fsS https://{host}/"))
            .fails()
            .says("403");
    }
    assert_eq!(proxy.server.connections(), 0);
    sealed
        .exec(&format!("curl -fsS http://outer.{wild}/"))
        .says(Site::GREETING);
}

#[test]
fn a_wrong_password_is_named_and_not_shown() {
    let site = Site::start();
    let proxy = Proxy::leading_to(site.address);
    let sealed = behind(&proxy, "staff:mistaken", &site.name);
    for scheme in ["http", "https"] {
        let answer = sealed.exec(&format!("curl -si {scheme}://{}/", site.name));
        answer
            .says("502")
            .says("network.upstream_proxy failed: it answered 407")
            .never_says("Basic");
    }
    assert!(site.requests().is_empty());
}
