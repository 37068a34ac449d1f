//! Which addresses are dialled. Ranges that no mock may hold are tested on the classifier alone.

use std::net::{IpAddr, TcpListener, UdpSocket};

use agentrt_integration::mock::{self, Site, Tcp, dns, trusting_toolbox};
use agentrt_integration::{Profile, Run, eventually, json, outside, sh};

use crate::{Network, PROXIED_AND_CAPTURED, connect, python, with_control};

#[test]
fn an_address_is_refused_and_recorded_unless_a_rule_is_that_address() {
    for fresh in [
        || IpAddr::from(mock::public_address()),
        || mock::public_ipv6_address().into(),
    ] {
        let [named, listed] = [(); 2].map(|()| Site::at(&mock::name(), fresh()));
        let host = |site: &Site| match site.address {
            IpAddr::V4(address) => address.to_string(),
            IpAddr::V6(address) => format!("[{address}]"),
        };
        // Docker's bridge has no IPv6.
        let run = trusting_toolbox().flags(["--network=host"]);
        // The site's certificate is not for its address.
        let (name, address) = (&named.name, host(&listed));
        let profile = Profile::new(format!(
            "[network]\nallow = ['{name}', '{address}']\nend_to_end = ['{address}']"
        ));
        let (sealed, control) = with_control(run.profile(&profile));
        for way in PROXIED_AND_CAPTURED {
            for scheme in ["http", "https"] {
                let fetch = |host: &str| format!("curl -fsSk {way} {scheme}://{host}/");
                sealed.exec(&fetch(&named.name)).says(Site::GREETING);
                sealed.exec(&fetch(&host(&listed))).says(Site::GREETING);
                sealed.exec(&fetch(&host(&named))).fails();
            }
        }
        assert_eq!(named.requests().len(), 4);
        sealed.log().has(connect("deny", &host(&named)));
        sealed
            .log()
            .has(json!({"host": named.name, "address": named.address}));
        control
            .exec(&format!("curl -fsS http://{}/", host(&named)))
            .says(Site::GREETING);
    }
}

#[test]
fn another_port_of_an_allowed_host_is_refused() {
    let server = Tcp::start(5432, Tcp::echo);
    let (sealed, control) =
        with_control(Run::busybox().profile(&Profile::allowing(&[&server.name])));
    let script = format!("nc {} 5432 </dev/null", server.name);
    sealed.exec(&script).never_says(Tcp::BANNER);
    sealed
        .log()
        .has(json!({"verdict": "deny", "host": server.name, "port": 5432}));
    assert_eq!(server.connections(), 0);
    control.exec(&script).says(Tcp::BANNER);
}

#[test]
fn udp_and_ping_fail_at_once_even_to_an_allowed_address() {
    let address = mock::private_address().to_string();
    let listener = outside(|| UdpSocket::bind((address.as_str(), 443))).unwrap();
    listener.set_nonblocking(true).unwrap();
    let (sealed, control) = crate::allowing(&[&address]);
    let send = "import socket, sys; socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', (sys.argv[1], 443))";
    let ping = format!("ping -c 1 {address}");
    python(&sealed, send, &[&address])
        .fails()
        .says("Network is unreachable");
    sealed.exec(&ping).fails().says("Network is unreachable");
    assert!(listener.recv(&mut [0]).is_err());
    python(&control, send, &[&address]).ok();
    control.exec(&ping).ok();
    eventually("the control's datagram arrives", || {
        listener.recv(&mut [0]).is_ok()
    });
}

#[test]
fn a_wildcard_leads_into_a_private_range_only_if_that_is_listed() {
    let (wild, address) = (mock::name(), mock::private_address());
    let site = Site::at(&format!("plain.{wild}"), address.into());
    dns::set(
        &format!("mapped.{wild}"),
        &[address.to_ipv6_mapped().into()],
    );
    let start = |private: &str| {
        let profile = Profile::new(format!(
            "[network]\nallow = ['*.{wild}']\nprivate = [{private}]"
        ));
        Run::busybox().profile(&profile).start()
    };
    let (unlisted, listed) = (start(""), start(&format!("'{address}/32'")));
    for (before, label) in ["plain", "mapped"].into_iter().enumerate() {
        let fetch = format!("wget -qO- http://{label}.{wild}/");
        unlisted.exec(&fetch).fails().says("network.private");
        assert_eq!(site.requests().len(), before);
        listed.exec(&fetch).says(Site::GREETING);
    }
    unlisted
        .log()
        .has(json!({"verdict": "deny", "address": address}));
}

#[test]
fn a_name_leads_to_the_host_itself_only_if_that_is_listed() {
    // The machine's loopback, its uplink, and its end of Docker's bridge.
    let gateway = sh("ip -4 -j address show docker0 | jq -r '.[0].addr_info[0].local'").ok();
    for (network, address) in [
        ("host", "127.0.0.1"),
        ("bridge", "10.199.0.1"),
        ("bridge", &gateway),
    ] {
        let server = Tcp::on(TcpListener::bind((address, 0)).unwrap(), Tcp::echo);
        let attempt = |private: &str| {
            let profile = format!(
                "[network]\nallow = ['{}']\nprivate = [{private}]",
                server.rule()
            );
            let run = Run::busybox().flags([format!("--network={network}")]);
            run.profile(&Profile::new(profile))
                .sh(&format!("nc {} {}", server.name, server.port))
        };
        let refused = attempt("");
        refused
            .log()
            .has(json!({"verdict": "deny", "host": server.name, "address": address}));
        assert_eq!(server.connections(), 0);
        attempt(&format!("'{address}/32'")).says(Tcp::BANNER);
    }
}

#[test]
fn only_a_checked_address_is_dialled_when_the_answer_changes() {
    let wild = mock::name();
    let name = format!("a.{wild}");
    let public = Site::at(&name, mock::public_address().into());
    let private = Site::at(&name, mock::private_address().into());
    let (sealed, control) =
        with_control(Run::busybox().profile(&Profile::allowing(&[&format!("*.{wild}")])));
    // Connections within 50 ms share a lookup.
    let fetch = format!("sleep 0.1; wget -qO- http://{name}/");
    dns::set_changing(&name, public.address, private.address);
    sealed.exec(&fetch).says(Site::GREETING);
    sealed.exec(&fetch).fails().says("private address");
    dns::set(&name, &[private.address, public.address]);
    sealed.exec(&fetch).says(Site::GREETING);
    assert_eq!((public.requests().len(), private.requests().len()), (2, 0));
    dns::set(&name, &[private.address]);
    control.exec(&fetch).says(Site::GREETING);
}

#[test]
fn an_address_that_refuses_is_passed_over() {
    let site = Site::start();
    dns::set(&site.name, &[mock::private_address().into(), site.address]);
    let run = Run::busybox().profile(&Profile::allowing(&[&site.name]));
    run.sh(&format!("wget -qO- http://{}/", site.name))
        .says(Site::GREETING);
}

#[test]
fn neither_a_network_connected_later_nor_a_privileged_exec_opens_anything() {
    let network = Network::create();
    let service = network.service("late");
    let address = service.exec("hostname -i").ok();
    let (sealed, control) = with_control(Run::busybox());
    let fetch = [
        "wget",
        "-Y",
        "off",
        "-qO-",
        &format!("http://{address}:8000/"),
    ];
    let as_root = ["-u", "0", "--privileged"];
    for container in [&sealed, &control] {
        container.docker(&["network", "connect", &network.0]).ok();
    }
    sealed.exec_with(&as_root, &fetch).run().fails();
    sealed
        .exec_with(&as_root, &["ip", "link"])
        .run()
        .says("lo")
        .never_says("eth");
    sealed.log().has(connect("deny", &address));
    control.exec_with(&[], &fetch).run().says("served");
}
