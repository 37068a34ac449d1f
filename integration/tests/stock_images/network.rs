//! What stock programs expect of a network.

use std::net::TcpListener;

use agentrt_integration::mock::{self, Site, Tcp};
use agentrt_integration::{Profile, Run, STOCK, agentrt, json, outside};

use crate::works_as_under_runc;

#[test]
fn a_port_that_is_published_and_closed_is_on_record_with_its_cure() {
    let denied = |run: Run| {
        let ended = run.sh("true");
        ended.log().has(json!({"kind": "exit"}));
        agentrt(["log", ended.id(), "--denied"]).run()
    };
    for flags in [&["-p", "8080"][..], &["--expose", "8080", "-P"]] {
        let run = Run::busybox().flags(flags);
        denied(run.clone()).says("port 8080").says("network.ports");
        denied(run.profile(&Profile::new("network.ports = [8080]"))).never_says("8080");
    }
}

#[test]
fn a_name_that_is_added_to_loopback_leads_to_the_server_inside() {
    let run = Run::toolbox().flags(["--add-host", "app.test:127.0.0.1"]);
    let script =
        "cd /tmp; echo inside >page; python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 &
        until nc -z 127.0.0.1 8000; do sleep 0.1; done
        curl -fsS app.test:8000/page && curl -fsS --noproxy '*' app.test:8000/page";
    works_as_under_runc(&run, script, "inside\ninside");
    for more in ["", "private = ['127.0.0.1']"] {
        let profile = Profile::new(format!("[network]\nallow = ['app.test:8000']\n{more}"));
        assert_eq!(
            run.clone().profile(&profile).sh(script).ok(),
            "inside\ninside"
        );
    }
}

#[test]
fn waiting_for_an_allowed_server_ends_only_when_it_is_up() {
    for port in [5432, 80] {
        let address = mock::private_address();
        let run = Run::image(STOCK)
            .flags(["--add-host", &format!("db:{address}")])
            .profile(&Profile::allowing(&[&format!("db:{port}")]));
        let containers = [run.start(), run.control().start()];
        let wait = format!("wait-for-it -t 1 db:{port}");
        for container in &containers {
            container.exec(&wait).fails().says("timeout occurred");
            container
                .exec(&format!("bash -c '</dev/tcp/db/{port}'"))
                .fails()
                .says("Connection refused");
        }
        let _server = Tcp::on(
            outside(|| TcpListener::bind((address, port)).unwrap()),
            Tcp::echo,
        );
        for container in &containers {
            container.exec(&wait).exits(0).says("is available");
        }
    }
}

#[test]
fn one_key_satisfies_a_fetcher_that_takes_only_public_addresses() {
    let site = Site::start();
    let fetch = format!(
        r#"python3 -c 'import ipaddress, socket, urllib.request as r
assert ipaddress.ip_address(socket.gethostbyname("{0}")).is_global, "not public"
print(r.build_opener(r.ProxyHandler({{}})).open("http://{0}/").read().decode())'"#,
        site.name
    );
    let with = |more: &str| {
        let profile = Profile::new(format!("[network]\nallow = ['{}']\n{more}", site.name));
        Run::toolbox().profile(&profile).sh(&fetch)
    };
    with("").fails().says("not public");
    assert_eq!(with("public_addresses = true").ok(), Site::GREETING);
}
