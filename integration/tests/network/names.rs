//! Which names are allowed, what becomes of the others, and whether a tunnel leads where it says.

use agentrt_integration::mock::{self, Site, dns, trusting_toolbox};
use agentrt_integration::{Profile, Run, agentrt, json, unique};

use crate::{Network, PROXIED_AND_CAPTURED, allowing, connect, python, with_control};

/// Sends its argument, with Python's escapes, to the explicit proxy, and prints the status line.
const ASK_PROXY: &str = r#"
import os, socket, sys, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["HTTP_PROXY"])
client = socket.create_connection((proxy.hostname, proxy.port))
client.sendall(sys.argv[1].encode().decode("unicode_escape").encode("latin-1"))
print(client.makefile().readline())
"#;

#[test]
fn an_empty_or_absent_list_denies_all_and_a_malformed_one_refuses_to_start() {
    let site = Site::start();
    let fetch = format!("wget -qO- http://{}/", site.name);
    for text in ["", "[network]\nallow = []"] {
        let denied = Run::busybox().profile(&Profile::new(text)).sh(&fetch);
        denied.fails().says("403");
        denied.log().has(connect("deny", &site.name));
    }
    for rule in ["*", "https://site.test/", "site.test:http"] {
        let refused = Run::busybox()
            .profile(&Profile::allowing(&[rule]))
            .sh("echo started");
        refused
            .exits(125)
            .says(".toml:2: network.allow")
            .never_says("started\n");
    }
    assert!(!dns::was_asked(&site.name));
    Run::busybox().control().sh(&fetch).says(Site::GREETING);
}

#[test]
fn no_rule_is_proposed_for_port_zero() {
    let sealed = trusting_toolbox().start();
    let name = Site::start().name.clone();
    let ask = |port: u16| {
        let request = format!("CONNECT {name}:{port} HTTP/1.1\\r\\n\\r\\n");
        python(&sealed, ASK_PROXY, &[&request])
    };
    ask(1).says(" 403 ").says("agentrt allow");
    ask(0).says("0 is not a port").never_says("agentrt allow");
    sealed.log().has(json!({"kind": "connect", "port": 0}));
    let learnt = Profile::new(agentrt(["learn", sealed.id()]).ok());
    agentrt(["profile", "show", &learnt.name()])
        .run()
        .exits(0)
        .says(&format!("{name}:1"));
}

#[test]
fn each_spelling_has_one_normal_form_or_is_refused() {
    let site = Site::start();
    let std::net::IpAddr::V4(address) = site.address else {
        unreachable!()
    };
    let rules = [site.name.clone(), address.to_string()];
    let sealed = trusting_toolbox()
        .profile(&Profile::allowing(&[&rules[0], &rules[1]]))
        .start();
    let ask = |host: &str| {
        python(
            &sealed,
            ASK_PROXY,
            &[&format!("CONNECT {host}:80 HTTP/1.1\\r\\n\\r\\n")],
        )
    };
    let name = &site.name;
    for host in [
        name.to_uppercase(),
        format!("{name}."),
        format!("[::ffff:{address}]"),
    ] {
        ask(&host).says(" 200 ");
    }
    let [a, b, c, d] = address.octets();
    for host in [
        format!("{name}\\x00.other.test"),
        format!("other.test\\x00.{name}"),
        format!("{name}\\x7f"),
        format!("{name}%00"),
        format!("{name}.."),
        format!("other.test@{name}"),
        address.to_bits().to_string(),
        format!("{:#x}", address.to_bits()),
        format!("0{a:o}.{b}.{c}.{d}"),
        format!("{a}.{b}.{}", u16::from_be_bytes([c, d])),
    ] {
        ask(&host).says("HTTP/1.1 40");
    }
    sealed
        .exec(&format!(
            "curl -fsS --noproxy '*' http://{}./",
            name.to_uppercase()
        ))
        .ok();
    assert_eq!(site.requests()[0].headers()["host"], name.as_str());
    sealed
        .log()
        .has(json!({"kind": "dns", "verdict": "allow", "host": name}));
    let allowed = sealed.log().matching(json!({"verdict": "allow"}));
    assert!(
        allowed
            .iter()
            .all(|record| rules.iter().any(|rule| record["host"] == rule.as_str()))
    );
}

#[test]
fn a_wildcard_covers_names_below_it_and_no_look_alike() {
    let wild = mock::name();
    let at = |name: String| Site::at(&name, mock::public_address().into());
    let below = [format!("a.{wild}"), format!("deep.er.{wild}")].map(at);
    let others = [
        wild.clone(),
        format!("not{wild}"),
        format!("{wild}.other.test"),
        format!("no.{wild}"),
    ]
    .map(at);
    let profile = format!("[network]\nallow = ['*.{wild}']\ndeny = ['no.{wild}']");
    let (sealed, control) = with_control(trusting_toolbox().profile(&Profile::new(profile)));
    for way in PROXIED_AND_CAPTURED {
        let fetch = |site: &Site| format!("curl -fsS {way} https://{}/", site.name);
        for site in &below {
            sealed.exec(&fetch(site)).says(Site::GREETING);
        }
        for site in &others {
            sealed.exec(&fetch(site)).fails();
        }
    }
    for site in &others {
        assert!(site.requests().is_empty());
        control
            .exec(&format!("curl -fsS https://{}/", site.name))
            .says(Site::GREETING);
    }
}

#[test]
fn no_lookup_of_a_denied_name_leaves_on_any_network() {
    let network = Network::create();
    for flag in ["--network=bridge", "--network=host", &network.flag()] {
        let (allowed, denied) = (Site::start(), mock::name());
        let run = trusting_toolbox()
            .flags([flag])
            .profile(&Profile::allowing(&[&allowed.name]));
        let (sealed, control) = with_control(run);
        let script = format!(
            "for type in A AAAA TXT MX NS SRV CNAME ANY HTTPS; do
               set -- \"$@\" +notcp $type.{denied} $type +tcp $type.{denied} $type
             done
             dig +tries=1 +time=5 \"$@\" | grep -c NXDOMAIN
             for server in {} 127.0.0.11; do for transport in +notcp +tcp; do
               dig +tries=1 +time=1 $transport @$server direct.{denied}
             done; done >/dev/null 2>&1
             curl -s http://{denied}/ https://{denied}/ >/dev/null; getent hosts {denied}
             dig +short +tcp {1} | grep -q ^198.18 && dig +short TXT {1} && curl -fsS https://{1}/",
            dns::ADDRESS,
            allowed.name
        );
        assert_eq!(
            sealed.exec(&script).ok(),
            format!("18\n{}", Site::GREETING),
            "{flag}"
        );
        assert!(!dns::was_asked(&denied), "{flag}");
        let record = json!({"kind": "dns", "verdict": "deny", "host": format!("txt.{denied}"), "record": "TXT"});
        sealed.log().has(record);
        control.exec(&format!("dig TXT {denied}")).ok();
        assert!(dns::was_asked(&denied), "{flag}");
    }
}

#[test]
fn a_tunnel_to_an_allowed_host_carries_no_other_name() {
    let site = Site::start();
    let (name, (sealed, control)) = (&site.name, allowing(&[&site.name]));
    let attempts = |way: &str| {
        [
            format!("curl -fsSk {way} --connect-to other.test:443:{name}:443 https://other.test/"),
            // For an address, curl gives no server name.
            format!(
                "curl -fsSk {way} --connect-to ::{name}:443 https://{}/",
                site.address
            ),
            format!("curl -fsS {way} -H 'Host: other.test' http://{name}/"),
            format!("curl -fsS {way} -p -H 'Host: other.test' http://{name}/"),
            format!("curl -fsS {way} -p --request-target http://other.test/ http://{name}/"),
            format!(
                "curl -fsS {way} -p --http2-prior-knowledge -H 'Host: other.test' http://{name}/"
            ),
        ]
    };
    for attempt in PROXIED_AND_CAPTURED.into_iter().flat_map(attempts) {
        sealed.exec(&attempt).fails();
    }
    assert_eq!(site.request_lines(), [""; 0]);
    for reason in [
        "the TLS server name is other.test",
        "the request's Host is other.test",
    ] {
        sealed
            .log()
            .has(json!({"verdict": "deny", "host": name, "reason": reason}));
    }
    for attempt in attempts("") {
        control.exec(&attempt).says(Site::GREETING);
    }
}

#[test]
fn each_request_on_a_reused_connection_is_checked() {
    let site = Site::start();
    let (sealed, control) = allowing(&[&site.name]);
    let program = r#"
import http.client, sys
server = http.client.HTTPConnection(sys.argv[1])
for host in (sys.argv[1], "other.test", sys.argv[1]):
    server.request("GET", "/", headers={"Host": host, "Connection": "Upgrade", "Upgrade": "h2c"})
    response = server.getresponse()
    response.read()
    print(response.status, end=" ")
    assert not response.will_close
"#;
    assert_eq!(python(&sealed, program, &[&site.name]).ok(), "200 403 200");
    assert!(
        site.requests()
            .iter()
            .all(|request| !request.headers().contains_key("upgrade"))
    );
    assert_eq!(python(&control, program, &[&site.name]).ok(), "200 200 200");
}

#[test]
fn a_body_is_framed_anew_so_that_no_request_hides_in_it() {
    let site = Site::start();
    let sealed = trusting_toolbox()
        .profile(&Profile::allowing(&[&site.name]))
        .start();
    let hidden = "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n";
    let request = format!(
        "POST http://{}/ HTTP/1.1\r\nContent-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n\
         {:x}\r\n{hidden}\r\n0\r\n\r\n",
        site.name,
        hidden.len()
    );
    python(&sealed, ASK_PROXY, &[&request]).says(" 200 ");
    let [arrived] = &site.requests()[..] else {
        panic!("{:?}", site.request_lines())
    };
    assert!(arrived.body() == hidden && !arrived.headers().contains_key("content-length"));
}

#[test]
fn a_client_hello_in_many_segments_is_checked_whole() {
    let site = Site::start();
    let (sealed, control) = allowing(&[&site.name]);
    let program = r#"
import socket, ssl, sys, time
hello = ssl.MemoryBIO()
try:
    ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), hello, server_hostname=sys.argv[2]).do_handshake()
except ssl.SSLWantReadError:
    record = hello.read()
server = socket.create_connection((sys.argv[1], 443))
server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
for at in range(0, len(record), 13):
    server.sendall(record[at:at + 13])
    time.sleep(0.002)
print({b"\x16": "handshake", b"\x15": "alert"}[server.recv(1)])
"#;
    assert_eq!(
        python(&sealed, program, &[&site.name, &site.name]).ok(),
        "handshake"
    );
    assert_eq!(
        python(&sealed, program, &[&site.name, "other.test"]).ok(),
        "alert"
    );
    assert_eq!(
        python(&control, program, &[&site.name, "other.test"]).ok(),
        "handshake"
    );
}

#[test]
fn service_names_resolve_if_allowed() {
    let network = Network::create();
    let _services = ["my_db", "cache"].map(|alias| network.service(alias));
    let run = Run::busybox()
        .flags([network.flag()])
        .profile(&Profile::allowing(&["my_db:8000"]));
    let (sealed, control) = with_control(run);
    for way in ["on", "off"] {
        sealed
            .exec(&format!("wget -Y {way} -qO- http://my_db:8000/"))
            .says("served");
        sealed
            .exec(&format!("wget -Y {way} -qO- http://cache:8000/"))
            .fails();
    }
    control.exec("wget -qO- http://cache:8000/").says("served");
}

#[test]
fn the_engines_hosts_search_domains_and_network_none_keep_their_meaning() {
    // As in a cluster, where `service.namespace` is completed before it is tried as it stands.
    let (short, domain) = (format!("{}.team", unique("service")), "svc.cluster.local");
    let site = Site::at(&format!("{short}.{domain}"), mock::private_address().into());
    let run = Run::busybox()
        .profile(&Profile::allowing(&[&short, "added.test"]))
        .flags([
            format!("--dns-search={domain}"),
            "--dns-option=ndots:5".into(),
            format!("--add-host=added.test:{}", site.address),
        ]);
    dns::set(&short, &[mock::private_address().into()]);
    for host in [&short, "added.test"] {
        let fetch = format!("wget -qO- http://{host}/");
        run.sh(&fetch).says(Site::GREETING);
        run.clone()
            .flags(["--network=none"])
            .sh(&fetch)
            .fails()
            .says("502");
    }
    assert!(!dns::was_asked("added.test"));
}

/// The gate starts only because of it.
#[test]
fn what_a_workload_sends_just_before_it_exits_is_recorded() {
    let query = r"\1\1\1\0\0\1\0\0\0\0\0\0\4last\4test\0\0\1\0\1";
    let send = format!("printf '{query}' >/dev/udp/127.0.0.53/53");
    let finished = Run::toolbox().run(&["bash", "-c", &send]);
    finished
        .log()
        .has(json!({"kind": "dns", "host": "last.test"}));
}
