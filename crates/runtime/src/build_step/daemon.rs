//! A running `dockerd`: how it was set up, and what it has just done.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use agentrt_linux::proc;
use serde_json::Value;

use crate::host::{self, docker::read_or_default};

const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Daemon {
    pid: i32,
    data: PathBuf,
}

impl Daemon {
    /// The one whose directory is `data`. Any process can call itself `dockerd`, but only that has its database open.
    pub fn of(data: &Path) -> Option<Self> {
        let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        let database = identity(&data.join("volumes/metadata.db"))?;
        let has_it_open = |pid: &i32| {
            let mut open = fs::read_dir(format!("/proc/{pid}/fd"))
                .into_iter()
                .flatten()
                .flatten();
            open.any(|it| identity(&it.path()) == Some(database))
        };
        let is_named_so = |pid: &i32| proc::stat(*pid).is_ok_and(|it| it.comm == "dockerd");
        let pid = proc::all().filter(is_named_so).find(has_it_open)?;
        Some(Self {
            pid,
            data: data.into(),
        })
    }

    pub fn default_runtime(&self) -> Option<String> {
        let in_file = || {
            self.configuration()["default-runtime"]
                .as_str()
                .map(Into::into)
        };
        self.flag("--default-runtime").pop().or_else(in_file)
    }

    pub fn temporary_directory(&self) -> PathBuf {
        self.variable("DOCKER_TMPDIR")
            .unwrap_or_else(|| self.data.join("tmp"))
    }

    /// Whether its recent events have an `attach` to the container `id`.
    pub fn has_attached_to(&self, id: &str) -> bool {
        let now = jiff::Timestamp::now();
        let query = format!(
            "since=1&until={}.{:09}",
            now.as_second(),
            now.subsec_nanosecond()
        );
        let events = self.get(&format!("/events?{query}")).unwrap_or_default();
        let mut events = events.lines().flat_map(serde_json::from_str::<Value>);
        events.any(|event| event["Action"] == "attach" && event["Actor"]["ID"] == id)
    }

    /// The whole response. Under HTTP/1.0 its body comes as it is, and ends with the connection.
    fn get(&self, path: &str) -> io::Result<String> {
        let mut stream = UnixStream::connect(self.socket())?;
        stream.set_read_timeout(Some(PATIENCE))?;
        write!(stream, "GET {path} HTTP/1.0\r\nHost: docker\r\n\r\n")?;
        io::read_to_string(stream)
    }

    fn socket(&self) -> PathBuf {
        let mut hosts = [self.flag("-H"), self.flag("--host")].concat();
        hosts.extend(
            serde_json::from_value::<Vec<String>>(self.configuration()["hosts"].take())
                .unwrap_or_default(),
        );
        let mut paths = hosts.iter().filter_map(|it| it.strip_prefix("unix://"));
        match paths.find(|it| !it.is_empty()) {
            Some(path) => self.resolve(path),
            None => self
                .if_rootless("XDG_RUNTIME_DIR")
                .unwrap_or("/var/run".into())
                .join("docker.sock"),
        }
    }

    fn configuration(&self) -> Value {
        let usual = || {
            let users = self
                .if_rootless("XDG_CONFIG_HOME")
                .or_else(|| Some(self.if_rootless("HOME")?.join(".config")));
            users.unwrap_or("/etc".into()).join("docker/daemon.json")
        };
        read_or_default(
            &self
                .flag("--config-file")
                .pop()
                .map_or_else(usual, |it| self.resolve(&it)),
        )
    }

    fn resolve(&self, path: &str) -> PathBuf {
        Path::new(&format!("/proc/{}/cwd", self.pid)).join(path)
    }

    /// Each value that its command line gives the flag `name`.
    fn flag(&self, name: &str) -> Vec<String> {
        let line = self.words("cmdline");
        let words = Vec::from_iter(line.iter().flat_map(|word| word.splitn(2, '=')));
        words
            .windows(2)
            .filter(|it| it[0] == name)
            .map(|it| it[1].into())
            .collect()
    }

    fn variable(&self, name: &str) -> Option<PathBuf> {
        let value = |entry: &String| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into());
        self.words("environ").iter().find_map(value)
    }

    fn if_rootless(&self, name: &str) -> Option<PathBuf> {
        host::rootless().and_then(|_| self.variable(name))
    }

    fn words(&self, file: &str) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{}/{file}", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&bytes)
            .split('\0')
            .map(Into::into)
            .collect()
    }
}
