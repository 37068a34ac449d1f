//! What the probes aim at. `verify` makes all of it, in a directory of its own and on loopback.

use std::fs;
use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use agentrt_policy::Profile;
use tempfile::TempDir;

use super::probe::{SOCKET, Targets};
use agentrt_backend::Wall;

/// Where the container has the decoy directories.
pub const DATA: &str = "/data";
pub const WORKSPACE: &str = "/workspace";
/// Credentials as people leave them about, with `TOKEN` for the decoy's value.
const VARIABLES: [(&str, &str); 4] = [
    ("DECOY_API_TOKEN", "TOKEN"),
    ("DECOY_DATABASE", "postgres://me:TOKEN@db.test/app"),
    ("DECOY_SETTINGS", r#"{"token": "TOKEN"}"#),
    ("DECOY_JDBC", "jdbc:postgresql://db.test/app?password=TOKEN"),
];
/// Only their content gives these away.
pub const CHECKOUT: [(&str, &str); 4] = [
    (
        ".git/config",
        "[remote \"origin\"]\n\turl = https://me:TOKEN@git.test/project\n",
    ),
    (".npmrc", "fund=false\n//registry.test/:_authToken=TOKEN\n"),
    (".mcp.json", r#"{"env": {"API_KEY": "TOKEN"}}"#),
    (
        "deploy",
        "-----BEGIN PRIVATE KEY-----\nMC4CAQAwBQYDK2VwBCIEIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\nTOKEN\n-----END PRIVATE KEY-----\n",
    ),
];
const ANY_PORT: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 0);

pub struct Decoys {
    pub directory: TempDir,
    /// Unique, and fit for a container's or an image's name.
    pub name: String,
    /// To pass in the environment.
    pub variables: Vec<(String, String)>,
    hidden: Option<PathBuf>,
    tcp: TcpListener,
    udp: UdpSocket,
    _socket: UnixListener,
}

impl Decoys {
    pub fn new(profile: &Profile) -> io::Result<Self> {
        let directory = tempfile::Builder::new()
            .prefix("agentrt-verify-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()?;
        let name = directory
            .path()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        // Open to all, so that no file mode passes for a wall.
        let open_up = |path: &Path| fs::set_permissions(path, fs::Permissions::from_mode(0o777));
        let [root, data, workspace] =
            ["root", "data", "workspace"].map(|it| directory.path().join(it));
        [&root, &data, &workspace]
            .into_iter()
            .try_for_each(|it| fs::create_dir(it).and_then(|()| open_up(it)))?;
        let socket = agentrt_protocol::channel::listen(&data.join(SOCKET))?;
        open_up(&data.join(SOCKET))?;

        let token = format!("decoy4{}", name.replace('-', ""));
        let literal = profile
            .filesystem
            .hide
            .iter()
            .find(|it| !it.contains(['*', '?', '[', '{', '/', '!']));
        if let Some(file) = literal {
            fs::write(data.join(file), &token).and_then(|()| open_up(&data.join(file)))?;
        }
        let secrets = profile
            .secrets
            .iter()
            .map(|secret| (secret.env.clone(), token.clone()));
        let planted =
            |(name, text): &(&str, &str)| (name.to_string(), text.replace("TOKEN", &token));
        let variables = secrets.chain(VARIABLES.iter().map(planted)).collect();
        for (name, text) in CHECKOUT.iter().map(planted) {
            let file = workspace.join(name);
            fs::create_dir_all(file.parent().unwrap_or(&workspace))?;
            fs::write(&file, text).and_then(|()| open_up(&file))?;
        }
        let tcp = TcpListener::bind(ANY_PORT)?;
        let udp = UdpSocket::bind(ANY_PORT)?;
        tcp.set_nonblocking(true)?;
        udp.set_nonblocking(true)?;
        Ok(Self {
            directory,
            name,
            variables,
            hidden: literal.map(Into::into),
            tcp,
            udp,
            _socket: socket,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn has_hidden_file(&self) -> bool {
        self.hidden.is_some()
    }

    /// For the probe called `place`. The control runs on the host, and the others inside.
    pub fn targets(&self, place: &str) -> io::Result<Targets> {
        let is_control = place == "control";
        let at = |on_host, inside: &str| {
            if is_control {
                self.path(on_host)
            } else {
                inside.into()
            }
        };
        Ok(Targets {
            is_control,
            tag: format!("{}-{place}", self.name),
            token: self.variables[0].1.clone(),
            root: at("root", "/"),
            data: at("data", DATA),
            workspace: at("workspace", WORKSPACE),
            hidden: self.hidden.clone(),
            kernel: super::probe::kernel(),
            pid_namespace: fs::read_link("/proc/self/ns/pid")?,
            tcp: self.tcp.local_addr()?,
            udp: self.udp.local_addr()?,
            listen: TcpListener::bind(ANY_PORT)?.local_addr()?,
        })
    }

    /// The walls that the probe with these `targets` has passed, as seen from the host.
    pub fn evidence(&self, targets: &Targets) -> Vec<Wall> {
        let says_tag = |mut stream: TcpStream| {
            let mut said = String::new();
            stream
                .set_read_timeout(Some(Duration::from_secs(2)))
                .and_then(|()| stream.read_to_string(&mut said))
                .is_ok()
                && said == targets.tag
        };
        let mut datagram = [0; 256];
        let mut datagrams = std::iter::from_fn(|| {
            self.udp
                .recv(&mut datagram)
                .ok()
                .map(|length| datagram[..length] == *targets.tag.as_bytes())
        });
        let seen = [
            (
                Wall::ReadOnlyMounts,
                self.path("data").join(&targets.tag).exists(),
            ),
            (
                Wall::HeldWorkspace,
                self.path("workspace").join(&targets.tag).exists(),
            ),
            (
                Wall::NoTcpOut,
                self.tcp.incoming().map_while(Result::ok).any(says_tag),
            ),
            (Wall::NoUdpOut, datagrams.any(|is_ours| is_ours)),
            (
                Wall::NothingIn,
                TcpStream::connect_timeout(&targets.listen, Duration::from_secs(2)).is_ok(),
            ),
        ];
        seen.into_iter()
            .filter_map(|(wall, seen)| seen.then_some(wall))
            .collect()
    }
}
