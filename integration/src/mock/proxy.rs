//! A company's forward proxy.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::Tcp;

/// Wants [`Proxy::CREDENTIALS`], refuses a CONNECT to port 80 as most do, and leads every name to
/// one address. Its error pages quote the request.
pub struct Proxy {
    pub server: Tcp,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    pub const CREDENTIALS: &str = "staff:open-sesame";

    pub fn leading_to(address: IpAddr) -> Self {
        let lines = Arc::<Mutex<Vec<String>>>::default();
        let seen = lines.clone();
        let server = Tcp::start(3128, move |client| serve(client, address, &seen));
        Self { server, lines }
    }

    /// The credentials as they travel.
    pub fn token() -> String {
        STANDARD.encode(Self::CREDENTIALS)
    }

    /// The first request of each connection so far, as `METHOD TARGET`.
    pub fn request_lines(&self) -> Vec<String> {
        self.lines.lock().unwrap().clone()
    }
}

fn serve(mut client: TcpStream, address: IpAddr, seen: &Mutex<Vec<String>>) -> io::Result<()> {
    let mut reader = BufReader::new(client.try_clone()?);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let mut head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let first = head.first().and_then(|line| line.rsplit_once(' '));
    let line = first.ok_or(io::ErrorKind::InvalidData)?.0.to_owned();
    seen.lock().unwrap().push(line.clone());
    let credential = format!("Proxy-Authorization: Basic {}", Proxy::token());
    let refusal = match head.contains(&credential) {
        false => Some(407),
        true => (line.ends_with(":80") || line.ends_with("/forbidden")).then_some(403),
    };
    if let Some(status) = refusal {
        let page = head.join("\n");
        return write!(
            client,
            "HTTP/1.1 {status} No\r\nContent-Length: {}\r\n\r\n{page}",
            page.len()
        );
    }
    let tunnel = line
        .strip_prefix("CONNECT ")
        .and_then(|target| target.rsplit_once(':'));
    let mut server = TcpStream::connect((
        address,
        tunnel.map_or(80, |(_, port)| port.parse().unwrap()),
    ))?;
    if tunnel.is_some() {
        client.write_all(b"HTTP/1.1 200 Established\r\n\r\n")?;
    } else {
        head.retain(|header| *header != credential);
        server
            .write_all(format!("{}\r\nConnection: close\r\n\r\n", head.join("\r\n")).as_bytes())?;
    }
    let mut to_server = server.try_clone()?;
    thread::spawn(move || {
        io::copy(&mut reader, &mut to_server).and(to_server.shutdown(Shutdown::Write))
    });
    io::copy(&mut server, &mut client)?;
    client.shutdown(Shutdown::Write)
}
