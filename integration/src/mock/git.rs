//! Git hosting, by the real `git http-backend` and the real `sshd`.

use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::process::Command;

use super::reply::{self, Response};
use super::{Request, Tcp};
use crate::{Cmd, Scratch, sh};

/// Holds `team/project.git`, which takes pushes, and has one commit with a file `README`.
pub struct Repositories(Scratch);

impl Repositories {
    pub const PATH: &str = "team/project.git";
    pub const README: &str = "a project on the mock";

    pub fn create() -> Self {
        let root = Scratch::new();
        root.write("seed/README", Self::README);
        let script = format!(
            "git -C seed init -q -b main && git -C seed add README &&
             git -C seed -c user.name=mock -c user.email=mock@mock.test commit -q -m first &&
             git clone -q --bare seed {0} && git -C {0} config http.receivepack true",
            Self::PATH
        );
        sh(&script).dir(&root).ok();
        Self(root)
    }

    pub fn branches(&self) -> String {
        sh("git for-each-ref --format='%(refname:short)'")
            .dir(self.0.join(Self::PATH))
            .ok()
    }

    /// Answers a request of git's smart protocol.
    pub fn over_http(&self, request: &Request) -> Response {
        let header = |name| {
            request
                .headers()
                .get(name)
                .map_or("", |it| it.to_str().unwrap())
        };
        let output = Cmd::new("git")
            .arg("http-backend")
            .env("GIT_PROJECT_ROOT", self.0.str())
            .env("GIT_HTTP_EXPORT_ALL", "1")
            .env("GIT_PROTOCOL", header("git-protocol"))
            .env("REQUEST_METHOD", request.method().as_str())
            .env("PATH_INFO", request.uri().path())
            .env("QUERY_STRING", request.uri().query().unwrap_or(""))
            .env("CONTENT_TYPE", header("content-type"))
            .env("HTTP_CONTENT_ENCODING", header("content-encoding"))
            .stdin(request.body().clone())
            .run();
        let (head, _) = output.stdout.split_once("\r\n\r\n").unwrap();
        let headers: Vec<_> = head
            .lines()
            .filter_map(|line| line.split_once(": "))
            .collect();
        let status = headers.iter().find(|(name, _)| *name == "Status");
        let status = status.map_or(200, |(_, text)| text[..3].parse().unwrap());
        reply::with(status, &headers, output.bytes[head.len() + 4..].to_vec())
    }

    /// Hosts that serve the repository on port 22 to `root`, whatever path is asked for, and the
    /// private key that opens them.
    pub fn over_ssh<const N: usize>(&self) -> ([Tcp; N], String) {
        let keys = "mkdir -p /run/sshd && for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done";
        sh(keys).dir(&self.0).ok();
        let root = self.0.str();
        let settings = format!(
            "HostKey {root}/host\nAuthorizedKeysFile {root}/user.pub\nStrictModes no\nUsePAM no\n\
             ForceCommand git-upload-pack {root}/{}\n",
            Self::PATH
        );
        let settings = self.0.write("sshd_config", settings);
        let serve = move |stream: TcpStream| {
            let mut sshd = Command::new("/usr/sbin/sshd");
            sshd.args(["-i", "-q", "-f"]).arg(&settings);
            sshd.stdin(OwnedFd::from(stream.try_clone()?))
                .stdout(OwnedFd::from(stream));
            sshd.status().map(drop)
        };
        (
            [(); N].map(|()| Tcp::start(22, serve.clone())),
            self.0.read("user"),
        )
    }
}
