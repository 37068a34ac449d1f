//! The gate's stated limits, and its own confinement.

use std::fs;
use std::io::{Read, Write};

use agentrt_integration::mock::{Site, Tcp, trusting_toolbox};
use agentrt_integration::{Container, Profile, is_gvisor, json, patience, sh};

use crate::python;

const PRELUDE: &str = r#"
import os, resource, socket, sys, time, urllib.parse
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
url = urllib.parse.urlsplit(os.environ["HTTP_PROXY"])
def proxy():
    return socket.create_connection((url.hostname, url.port))
def ask(client, headers=""):
    client.sendall(f"GET http://{sys.argv[1]}/ HTTP/1.1\r\n{headers}\r\n".encode())
    return client.makefile().readline()
"#;

fn start(site: &Site) -> Container {
    trusting_toolbox()
        .profile(&Profile::allowing(&[&site.name]))
        .start()
}

/// The pid of the process that holds the proxy's socket in the container's network namespace.
fn gate_of(container: &Container) -> String {
    let mut member = container.inspect(".State.Pid");
    // The engine's process stays in the outer namespace there, and its child is in the inner one.
    if is_gvisor() {
        member = sh(&format!("pgrep -oP {member}")).ok();
    }
    let find = format!(
        "nsenter -t {member} -n ss -Htlnp 'sport = 65053' | grep -o 'pid=[0-9]*' | sort -u"
    );
    sh(&find).ok().replace("pid=", "")
}

fn field(status: &str, name: &str) -> String {
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap().trim().into()
}

#[test]
fn past_the_limit_on_connections_come_a_queue_and_a_refusal_and_memory_stays_bounded() {
    let site = Site::start();
    let sealed = start(&site);
    let program = r#"
held = [proxy() for _ in range(1024)]
for client in held:
    client.sendall(b"GET / HTTP/1.1\r\nPadding: " + b"x" * 60_000)
for client in [proxy() for _ in range(2500)]:
    assert "503 agentrt: too many connections" in client.makefile().readline()
for client in held:
    client.close()
while "200" not in ask(proxy()):
    time.sleep(0.1)
"#;
    python(&sealed, &format!("{PRELUDE}{program}"), &[&site.name]).ok();
    let status = fs::read_to_string(format!("/proc/{}/status", gate_of(&sealed))).unwrap();
    let peak: u64 = field(&status, "VmHWM")
        .trim_end_matches(" kB")
        .parse()
        .unwrap();
    assert!(peak < 200_000, "{peak} kB");
    let limit = json!({"kind": "limit", "reason": "connections"});
    sealed.log().has(limit.clone());
    assert!(
        sealed.log().matching(limit).len() < 50,
        "repeats are grouped"
    );
}

#[test]
fn a_huge_head_is_refused_and_a_slow_client_is_dropped() {
    let site = Site::start();
    let sealed = start(&site);
    let program = r#"
slow = [proxy()] + [socket.create_connection((sys.argv[1], port)) for port in (80, 443)]
slow[0].sendall(b"GET http://")
slow[2].sendall(b"\x16\x03\x01")
assert "200" in ask(proxy(), "Padding: " + "x" * 50_000 + "\r\n")
assert "431" in ask(proxy(), "Padding: " + "x" * 70_000 + "\r\n")
for client in slow:
    client.settimeout(60)
    client.makefile().read()
"#;
    let elapsed = {
        let output = python(&sealed, &format!("{PRELUDE}{program}"), &[&site.name]);
        output.exits(0).elapsed
    };
    assert!(elapsed.as_secs() >= 20, "{elapsed:?}");
    for reason in ["header-size", "slow-client"] {
        sealed.log().has(json!({"kind": "limit", "reason": reason}));
    }
}

#[test]
fn past_the_limit_on_requests_come_a_queue_and_a_refusal() {
    let silent = Tcp::start(80, |stream| {
        std::io::copy(&mut &stream, &mut std::io::sink()).map(drop)
    });
    let sealed = trusting_toolbox()
        .profile(&Profile::allowing(&[&silent.name]))
        .start();
    let program = r#"
import select
held = [proxy() for _ in range(513)]
waiting = select.poll()
for client in held:
    client.sendall(f"GET http://{sys.argv[1]}/ HTTP/1.1\r\n\r\n".encode())
    waiting.register(client, select.POLLIN)
print(os.read(waiting.poll()[0][0], 200))
"#;
    let answer = python(&sealed, &format!("{PRELUDE}{program}"), &[&silent.name]);
    answer.says("503").says("too many requests");
    sealed
        .log()
        .has(json!({"kind": "limit", "reason": "requests"}));
}

#[test]
fn clients_that_have_gone_hold_no_place_and_a_burst_waits_its_turn() {
    let hung = Tcp::start(80, |_stream| {
        std::thread::sleep(std::time::Duration::from_secs(90));
        Ok(())
    });
    let slow = Tcp::start(80, |mut stream| {
        let _ = stream.read(&mut [0; 1024])?;
        std::thread::sleep(std::time::Duration::from_secs(1));
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
    });
    let sealed = trusting_toolbox()
        .profile(&Profile::allowing(&[&slow.name, &hung.name]))
        .start();
    let program = r#"
def request(host):
    client = proxy()
    client.sendall(f"GET http://{host}/ HTTP/1.1\r\n\r\n".encode())
    time.sleep(0.001)
    return client
for _ in range(1100):
    request(sys.argv[2]).close()
assert "200" in ask(proxy())
print({client.makefile().readline() for client in [request(sys.argv[1]) for _ in range(int(sys.argv[3]))]})
"#;
    // The gate serves 512 at once, and the others may wait for 10 s. A slower machine serves fewer in that time.
    let burst = 512 + 488 / patience(1).as_secs();
    let answers = python(
        &sealed,
        &format!("{PRELUDE}{program}"),
        &[&slow.name, &hung.name, &burst.to_string()],
    );
    assert_eq!(answers.ok(), r"{'HTTP/1.1 200 OK\n'}");
    assert!(hung.connections() >= 512);
}

#[test]
fn a_flood_of_lookups_is_refused_and_then_forgiven() {
    let site = Site::start();
    let sealed = start(&site);
    let program = r#"
stub = socket.socket(type=socket.SOCK_DGRAM)
stub.connect(("127.0.0.53", 53))
query = b"\0\1\1\0\0\1\0\0\0\0\0\0\5flood\4test\0\0\1\0\1"
codes = set()
while 5 not in codes:
    for _ in range(50):
        stub.send(query)
    codes |= {stub.recv(512)[3] & 15 for _ in range(50)}
assert codes == {3, 5}, "NXDOMAIN, then REFUSED"
time.sleep(1.1)
socket.gethostbyname(sys.argv[1])
"#;
    python(&sealed, &format!("{PRELUDE}{program}"), &[&site.name]).ok();
    sealed
        .log()
        .has(json!({"kind": "limit", "reason": "dns-rate"}));
    sealed.log().has(json!({"kind": "dns", "host": site.name}));
    let flood = sealed.log().matching(json!({"host": "flood.test"}));
    assert!(
        flood
            .iter()
            .any(|record| record["count"].as_u64() > Some(1))
    );
}

#[test]
fn every_thread_of_the_gate_is_confined() {
    let sealed = trusting_toolbox()
        .profile(&Profile::new("[network]\nports = [8000]"))
        .start();
    let threads = fs::read_dir(format!("/proc/{}/task", gate_of(&sealed))).unwrap();
    let threads: Vec<_> = threads
        .map(|it| it.unwrap().path().join("status"))
        .collect();
    assert_eq!(threads.len(), 2);
    for status in threads.iter().map(|path| fs::read_to_string(path).unwrap()) {
        for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
            assert_eq!(field(&status, set), "0000000000000000", "{set}");
        }
        assert_eq!(
            [field(&status, "NoNewPrivs"), field(&status, "Seccomp")],
            ["1", "2"]
        );
        for ids in ["Uid", "Gid", "Groups"] {
            assert!(
                field(&status, ids).split_whitespace().all(|id| id != "0"),
                "{ids}"
            );
        }
    }
}
