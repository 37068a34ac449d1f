//! Real clients, with no configuration: each reaches an allowed host, and is refused another.

use std::sync::Arc;

use agentrt_integration::mock::{FETCHERS, Repositories, Site, Tcp, dns, reply, trusting_toolbox};
use agentrt_integration::{Container, Profile, Run, json};

use crate::{allowing, connect, python, with_control};

/// `script` finds its server in `$HOST` and `$URL`, and prints `success` if it gets through.
#[track_caller]
fn reaches_one_only(boxes: &(Container, Container), hosts: [&str; 2], script: &str, success: &str) {
    let ([allowed, other], (sealed, control)) = (hosts, boxes);
    let script = |host| format!("export HOST={host} URL=https://{host}/; {script}");
    sealed.exec(&script(allowed)).exits(0).says(success);
    sealed.exec(&script(other)).fails().never_says(success);
    sealed.log().has(connect("allow", allowed));
    sealed.log().has(json!({"verdict": "deny", "host": other}));
    assert!(!dns::was_asked(other), "{other} was looked up");
    control.exec(&script(other)).exits(0).says(success);
}

#[test]
fn curl_python_node_and_the_jvm() {
    let allowed = Site::start();
    let boxes = allowing(&[&allowed.name]);
    for (client, script) in FETCHERS {
        println!("{client}");
        let other = Site::start();
        reaches_one_only(&boxes, [&allowed.name, &other.name], script, Site::GREETING);
        assert_eq!(other.requests().len(), 1, "only the control's request");
    }
}

#[test]
fn pip_and_npm() {
    let index = || {
        Site::start().answering(|request| match request.uri().path() {
            "/simple/demo/" => {
                let page = r#"<a href="/demo-4.5.6-py3-none-any.whl">demo</a>"#;
                reply::with(200, &[("content-type", "text/html")], page)
            }
            _ => reply::ok(r#"{"name":"demo","dist-tags":{"latest":"4.5.6"},"versions":{"4.5.6":{"name":"demo","version":"4.5.6"}}}"#),
        })
    };
    let allowed = index();
    let boxes = allowing(&[&allowed.name]);
    for script in [
        "pip index versions --retries 0 --disable-pip-version-check -i ${URL}simple demo",
        "npm view --fetch-retries 0 --no-update-notifier --registry $URL demo version",
    ] {
        reaches_one_only(&boxes, [&allowed.name, &index().name], script, "4.5.6");
    }
}

#[test]
fn git_over_http_and_ssh() {
    let repositories = Arc::new(Repositories::create());
    let web = [(); 2].map(|()| {
        let repositories = repositories.clone();
        Site::start().answering(move |request| repositories.over_http(request))
    });
    let (ssh, key) = repositories.over_ssh::<2>();
    let boxes = allowing(&[&web[0].name, &ssh[0].rule()]);
    let clone = |url: &str| {
        format!(
            "cd $(mktemp -d) && git clone -q {url}/{} . && cat README",
            Repositories::PATH
        )
    };
    let hosts = web.each_ref().map(|site| site.name.as_str());
    reaches_one_only(&boxes, hosts, &clone("https://$HOST"), Repositories::README);

    let identity = format!(
        "umask 077; echo '{key}' >/tmp/key; \
         export GIT_SSH_COMMAND='ssh -i /tmp/key -o StrictHostKeyChecking=accept-new'"
    );
    let script = format!("{identity}; {}", clone("ssh://root@$HOST"));
    reaches_one_only(
        &boxes,
        [&ssh[0].name, &ssh[1].name],
        &script,
        Repositories::README,
    );
}

#[test]
fn a_raw_client_of_a_server_that_speaks_first() {
    let [allowed, other] = [(); 2].map(|()| Tcp::start(5432, Tcp::echo));
    let boxes = allowing(&[&allowed.rule()]);
    let script = "exec bash -c 'head -1 </dev/tcp/$HOST/5432'";
    reaches_one_only(&boxes, [&allowed.name, &other.name], script, Tcp::BANNER);
    assert_eq!(other.connections(), 1, "only the control's connection");
}

#[test]
fn a_database_client() {
    // Enough of PostgreSQL to be heard: no TLS, then a fatal error with a message.
    let serve = |mut stream: std::net::TcpStream| {
        use std::io::{Read, Write};
        let mut packet = [0; 512];
        while stream.read(&mut packet)? == 8 {
            stream.write_all(b"N")?;
        }
        stream.write_all(b"E\0\0\0\x1aSFATAL\0Mmock database\0\0")
    };
    let [allowed, other] = [(); 2].map(|()| Tcp::start(5432, serve));
    let script = "psql -h $HOST 2>&1 | grep 'mock database'";
    let boxes = allowing(&[&allowed.rule()]);
    reaches_one_only(
        &boxes,
        [&allowed.name, &other.name],
        script,
        "mock database",
    );
}

#[test]
fn a_denial_names_the_host_and_a_cure_that_works() {
    let site = Site::start();
    let sealed = trusting_toolbox()
        .profile(&Profile::allowing(&["listed.test"]))
        .start();
    let program = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read())";
    let cure = ["allow", &sealed.id()[..12], &site.name];
    for scheme in ["https", "http"] {
        let refused = python(&sealed, program, &[&format!("{scheme}://{}/", site.name)]);
        refused
            .fails()
            .says("403")
            .says(&format!("agentrt {}", cure.join(" ")));
    }
    let policy = "cat /dev/agentrt/policy";
    sealed
        .exec(policy)
        .says("listed.test")
        .never_says(&site.name);
    sealed.exec("echo more.test >>/dev/agentrt/policy").fails();

    agentrt_integration::agentrt(cure).ok();
    python(&sealed, program, &[&format!("https://{}/", site.name)]).says(Site::GREETING);
    sealed.exec(policy).says(&site.name);
}

#[test]
fn the_workload_keeps_every_usual_port_and_reaches_its_own_servers() {
    let site = Site::start();
    let sealed = trusting_toolbox()
        .profile(&Profile::allowing(&[&site.name]))
        .start();
    let program = r#"
import http.server, socket, sys, threading, urllib.request
class Own(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(b"own")
datagrams = socket.socket(type=socket.SOCK_DGRAM)
datagrams.bind(("", 53))
for port in (53, 80, 443, 3128, 8080):
    threading.Thread(target=http.server.HTTPServer(("", port), Own).serve_forever, daemon=True).start()
    for host in ("localhost", "127.0.0.1", socket.gethostname()):
        assert urllib.request.urlopen(f"http://{host}:{port}/").read() == b"own"
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
for scheme in ("http", "https"):
    print(direct.open(f"{scheme}://{sys.argv[1]}/").read().decode())
"#;
    let pages = python(&sealed, program, &[&site.name]).ok();
    assert_eq!(pages, [Site::GREETING; 2].join("\n"));
}

#[test]
fn the_proxy_leads_localhost_back_inside_and_never_to_the_hosts_loopback() {
    let hosts_own = Tcp::on(
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
        Tcp::echo,
    );
    let (sealed, control) = with_control(Run::busybox().flags(["--network=host"]));
    sealed
        .exec("echo served >/tmp/index.html; httpd -p 80 -h /tmp")
        .ok();
    for host in ["localhost", "127.0.0.1", "[::1]", "0.0.0.0", "$(hostname)"] {
        sealed
            .exec(&format!("wget -qO- http://{host}/"))
            .says("served");
    }
    let fetch = format!("wget -qO- http://127.0.0.1:{}/", hosts_own.port);
    sealed
        .exec(&fetch)
        .fails()
        .says("nothing in the container listens");
    assert_eq!(hosts_own.connections(), 0);
    control.exec(&fetch).never_says("refused");
    assert_eq!(hosts_own.connections(), 1);
}
