//! The gate against proxies that guard nothing. The origin is nginx, in `outside`.

use std::net::{Ipv4Addr, TcpStream};

use agentrt_integration::mock::{dns, private_address};
use agentrt_integration::{Bundle, Child, Cmd, Profile, Scratch, eventually, json, outside, sh};

use crate::{Row, with_tools};

pub const ORIGIN: &str = "origin.test";

const FILES: &str = "
    truncate -s 1G large; echo small >small
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    openssl req -x509 $key -keyout ca.key -out ca.pem -subj /CN=authority
    openssl req -x509 $key -keyout key.pem -out cert.pem -subj /CN=origin.test -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=DNS:origin.test -addext basicConstraints=CA:FALSE
";

fn nginx(files: &Scratch, name: &str, http: &str) -> Child {
    let config = format!(
        "daemon off; master_process off; pid {name}.pid; events {{ worker_connections 4096; }}
         http {{ access_log off; sendfile on; keepalive_requests 1000000;
                 ssl_certificate cert.pem; ssl_certificate_key key.pem; {http} }}"
    );
    Cmd::new("nginx")
        .args(["-p", files.str(), "-c"])
        .arg(files.write(name, config))
        .spawn()
}

fn requests_a_second(bundle: &Bundle, arguments: &str) -> f64 {
    let report = bundle.exec(&format!("wrk -t1 -c16 -d1s {arguments}"));
    report
        .exits(0)
        .never_says("Non-2xx")
        .never_says("Socket errors");
    let rate = report
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix("Requests/sec:"));
    rate.unwrap().trim().parse().unwrap()
}

/// Fills `files`, and serves them.
pub fn origin(files: &Scratch) -> (Child, Ipv4Addr) {
    let address = private_address();
    sh(FILES).dir(files).ok();
    dns::set(ORIGIN, &[address.into()]);
    let origin = format!("server {{ listen {address}:8080; listen {address}:443 ssl; root .; }}");
    let server = outside(|| nginx(files, "origin", &origin));
    eventually("the origin answers", || {
        TcpStream::connect((address, 8080)).is_ok()
    });
    (server, address)
}

/// It allows the origin that serves `files`, with a rule that has the gate read each request.
pub fn inspecting(files: &Scratch) -> Profile {
    Profile::new(format!(
        "[network]\nallow = ['{ORIGIN}', '{ORIGIN}:8080']\nca_file = {:?}\nhttp = [{{ host = '{ORIGIN}', allow = ['GET /**'] }}]",
        files.join("ca.pem")
    ))
}

/// In MB a second.
pub fn download(bundle: &Bundle, site: &str) -> f64 {
    let download =
        format!("curl -fksS --noproxy '*' -o /dev/null -w '%{{speed_download}}' {site}/large");
    bundle.exec(&download).ok().parse::<f64>().unwrap() / 1e6
}

pub fn rates() {
    let files = Scratch::new();
    let (_origin, address) = origin(&files);
    let _nginx = nginx(
        &files,
        "proxy",
        &format!(
            "upstream origin {{ server {address}:443; keepalive 32; }}
         server {{ listen 127.0.0.1:443 ssl; location / {{
             proxy_pass https://origin; proxy_http_version 1.1; proxy_set_header Connection '';
             proxy_max_temp_file_size 0; }} }}"
        ),
    );
    let haproxy = format!(
        "global\n maxconn 1000\nlisten relay\n mode tcp\n option splice-auto\n timeout connect 9s\n timeout client 9s\n \
         timeout server 9s\n bind 127.0.0.1:8080\n server origin {address}:8080\n"
    );
    let _haproxy = Cmd::new("haproxy")
        .arg("-f")
        .arg(files.write("haproxy", haproxy))
        .spawn();
    let both_answer = "curl -f http://127.0.0.1:8080/small && curl -fk https://127.0.0.1/small";
    eventually("the peers answer", || sh(both_answer).run().status == 0);

    let profile = inspecting(&files);
    let sides = [("agentrt", ORIGIN), ("runc", "127.0.0.1")].map(|(runtime, host)| {
        let mut bundle = with_tools(runtime);
        bundle.config["annotations"] = json!({"agentrt/profile": profile.name()});
        bundle.start();
        (bundle, host)
    });

    let row = |work, peer, unit| Row {
        work,
        peer,
        unit,
        rounds: 11,
    };
    row("1 GiB download", "HAProxy", "MB/s").compare(sides.each_ref(), |(bundle, host)| {
        download(bundle, &format!("http://{host}:8080"))
    });
    row("1 GiB HTTPS download, inspected", "nginx", "MB/s")
        .compare(sides.each_ref(), |(bundle, host)| {
            download(bundle, &format!("https://{host}"))
        });
    row("new connections", "HAProxy", "/s").compare(sides.each_ref(), |(bundle, host)| {
        requests_a_second(
            bundle,
            &format!("-H 'Connection: close' http://{host}:8080/small"),
        )
    });
    row("inspected HTTPS requests", "nginx", "/s").compare(sides.each_ref(), |(bundle, host)| {
        requests_a_second(bundle, &format!("https://{host}:443/small"))
    });
}
