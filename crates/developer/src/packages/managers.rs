//! Asking a package manager which registries it uses. Each reads its own settings and knows its own
//! default, so neither is repeated here.

use std::env;
use std::fs;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use agentrt_linux::child::{exits_within, memory_file};
use agentrt_session::text::shorten;
use anyhow::{Result, bail};
use serde_json::Value;
use url::Url;

use crate::project;
use crate::user::User;

const PATIENCE: Duration = Duration::from_secs(30);

/// How a registry says where its files are.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    PythonIndex,
    Npm,
    CargoIndex,
    GoProxy,
    Gems,
    Conda,
    /// The URL is that of a file.
    Plain,
}

pub struct Manager {
    pub name: &'static str,
    pub program: &'static str,
    pub protocol: Protocol,
    pub ask: fn(&Runner, &str) -> Result<Answer>,
}

#[derive(Default)]
pub struct Answer {
    pub registries: Vec<Url>,
    /// Files of certificates that it trusts.
    pub roots: Vec<PathBuf>,
}

const fn manager(
    name: &'static str,
    program: &'static str,
    protocol: Protocol,
    ask: fn(&Runner, &str) -> Result<Answer>,
) -> Manager {
    Manager {
        name,
        program,
        protocol,
        ask,
    }
}

pub const MANAGERS: [Manager; 12] = [
    manager("pip", "pip3", Protocol::PythonIndex, pip),
    manager("pip", "pip", Protocol::PythonIndex, pip),
    manager("uv", "uv", Protocol::PythonIndex, uv),
    manager("npm", "npm", Protocol::Npm, npm),
    manager("pnpm", "pnpm", Protocol::Npm, npm),
    manager("yarn", "yarn", Protocol::Npm, yarn),
    manager("cargo", "cargo", Protocol::CargoIndex, cargo),
    manager("go", "go", Protocol::GoProxy, go),
    manager("gem", "gem", Protocol::Gems, gem),
    manager("conda", "conda", Protocol::Conda, conda),
    manager("micromamba", "micromamba", Protocol::Conda, conda),
    manager("apt", "apt-get", Protocol::Plain, apt),
];

/// Runs programs from outside any project, since a project's own files can name a registry.
pub struct Runner {
    user: User,
    project: Option<PathBuf>,
}

impl Runner {
    pub fn new() -> Self {
        let user = User::current();
        let workspace = env::current_dir()
            .ok()
            .and_then(|cwd| project::around(&cwd, &user.home));
        let project = workspace.map(|it| it.source);
        Self { user, project }
    }

    pub fn has(&self, program: &str) -> bool {
        self.user
            .program(program, self.project.as_deref())
            .is_some()
    }

    fn command(&self, program: &str, arguments: &[&str]) -> Result<Command> {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir("/")
            .stdin(Stdio::null());
        command.env(
            "PATH",
            env::join_paths(self.user.trusted_path(self.project.as_deref()))?,
        );
        command.env_remove("VIRTUAL_ENV").env_remove("CONDA_PREFIX");
        // No line is wrapped or coloured, and no other version of the manager is fetched.
        command.envs([
            ("COLUMNS", "2000"),
            ("NO_COLOR", "1"),
            ("COREPACK_ENABLE_NETWORK", "0"),
            ("GOTOOLCHAIN", "local"),
        ]);
        Ok(command)
    }

    /// What the program prints, if it succeeds.
    fn output(&self, program: &str, arguments: &[&str]) -> Result<String> {
        match finish(self.command(program, arguments)?)? {
            (true, output, _) => Ok(output),
            (false, _, errors) => bail!(
                "it failed: {}",
                shorten(errors.lines().last().unwrap_or_default(), 200)
            ),
        }
    }
}

/// Whether it succeeded, its output, and its errors.
fn finish(mut command: Command) -> Result<(bool, String, String)> {
    let files = [memory_file(b"")?, memory_file(b"")?];
    let mut child = command
        .stdout(files[0].try_clone()?)
        .stderr(files[1].try_clone()?)
        .spawn()?;
    if !exits_within(&child, PATIENCE)? {
        child.kill().and_then(|()| child.wait())?;
        bail!("it gave no answer in {} s", PATIENCE.as_secs());
    }
    let [output, errors] = files.map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind()
            .and_then(|()| file.read_to_end(&mut bytes))
            .map(|_| agentrt_policy::decode(&bytes))
    });
    Ok((child.wait()?.success(), output?, errors?))
}

fn urls_in(text: &str) -> Vec<Url> {
    let words = text.split(|c: char| c.is_whitespace() || "'\"`,|()<>\\".contains(c));
    let urls = words.filter_map(|word| {
        word.find("https://")
            .or(word.find("http://"))
            .map(|at| &word[at..])
    });
    urls.filter_map(|url| url.parse().ok()).collect()
}

impl Answer {
    fn of(text: &str) -> Self {
        Self {
            registries: urls_in(text),
            roots: Vec::new(),
        }
    }
}

/// `pip config` leaves the default out, and the help shows whichever index is in force.
fn pip(runner: &Runner, program: &str) -> Result<Answer> {
    let settings = runner.output(program, &["config", "list"])?;
    let mut answer = Answer::default();
    let mut has_index = false;
    for (key, value) in settings.lines().filter_map(|line| line.split_once('=')) {
        match key.rsplit('.').next() {
            Some("extra-index-url") => answer
                .registries
                .extend(urls_in(&value.replace("\\n", " "))),
            Some("index-url") => has_index = true,
            Some("cert") => answer.roots.push(value.trim_matches('\'').into()),
            _ => {}
        }
    }
    let help = runner.output(program, &["install", "--help"])?;
    let index = help
        .split_once("--index-url")
        .map(|(_, rest)| rest.split("--extra-index-url").next().unwrap_or(rest));
    match urls_in(index.unwrap_or_default()).into_iter().next() {
        Some(index) => answer.registries.insert(0, index),
        // Its index is a directory.
        None if has_index => {}
        None => bail!("its help names no index"),
    }
    Ok(answer)
}

fn uv(runner: &Runner, program: &str) -> Result<Answer> {
    let arguments = [
        "pip",
        "compile",
        "--offline",
        "--no-header",
        "--emit-index-url",
        "-",
    ];
    Ok(Answer::of(&runner.output(program, &arguments)?))
}

fn npm(runner: &Runner, program: &str) -> Result<Answer> {
    let settings: Value =
        serde_json::from_str(&runner.output(program, &["config", "list", "--json"])?)?;
    let mut answer = Answer::default();
    for (key, value) in settings.as_object().into_iter().flatten() {
        match (key.as_str(), value.as_str()) {
            ("cafile", Some(path)) => answer.roots.push(path.into()),
            (key, Some(url)) if key == "registry" || key.ends_with(":registry") => {
                answer.registries.extend(urls_in(url))
            }
            _ => {}
        }
    }
    answer
        .roots
        .extend(env::var_os("NODE_EXTRA_CA_CERTS").map(PathBuf::from));
    Ok(answer)
}

/// The key has one name in Yarn 1, and another since.
fn yarn(runner: &Runner, program: &str) -> Result<Answer> {
    let value = |key| runner.output(program, &["config", "get", key]);
    let later = value("npmRegistryServer")
        .ok()
        .filter(|it| it.contains("://"));
    Ok(Answer::of(&later.map_or_else(|| value("registry"), Ok)?))
}

/// No command of cargo's prints its registry. So it is sent to fetch a crate through a proxy that cannot
/// exist, and names the address that it failed to reach.
fn cargo(runner: &Runner, program: &str) -> Result<Answer> {
    let dir = tempfile::tempdir()?;
    let manifest = dir.path().join("Cargo.toml");
    let text = "[package]\nname = \"a\"\nversion = \"0.0.0\"\n[lib]\npath = \"a.rs\"\n[workspace]\n[dependencies]\nagentrt-probe = \"1\"\n";
    fs::write(&manifest, text)?;
    let flags = [
        "generate-lockfile",
        "--config",
        "http.proxy=\"none://none\"",
        "--config",
        "net.retry=0",
        "--config",
        "net.offline=false",
    ];
    let mut command = runner.command(program, &flags)?;
    command
        .arg("--manifest-path")
        .arg(manifest)
        .env_remove("no_proxy")
        .env_remove("NO_PROXY");
    let (_, _, errors) = finish(command)?;
    let index_of = |url: &Url| {
        let mut ends = ["config.json", "ag/en/agentrt-probe"].iter();
        ends.find_map(|end| url.as_str().strip_suffix(end))?
            .parse()
            .ok()
    };
    let Some(index) = urls_in(&errors).iter().find_map(index_of) else {
        bail!(
            "it names no sparse index, and says: {}",
            shorten(errors.lines().last().unwrap_or_default().trim(), 200)
        );
    };

    // Other registries are in its settings, which only an unstable command prints.
    let mut command = runner.command(
        program,
        &["-Zunstable-options", "config", "get", "--format", "json"],
    )?;
    command.env("RUSTC_BOOTSTRAP", "1");
    let settings: Value = serde_json::from_str(&finish(command)?.1).unwrap_or_default();
    let others = settings["registries"].as_object().into_iter().flatten();
    let others =
        others.filter_map(|(_, it)| it["index"].as_str()?.strip_prefix("sparse+")?.parse().ok());
    let named = settings["http"]["cainfo"].as_str().map(PathBuf::from);
    Ok(Answer {
        registries: [index].into_iter().chain(others).collect(),
        roots: named
            .into_iter()
            .chain(env::var_os("CARGO_HTTP_CAINFO").map(PathBuf::from))
            .collect(),
    })
}

fn go(runner: &Runner, program: &str) -> Result<Answer> {
    let mut answer = Answer::of(&runner.output(program, &["env", "GOPROXY"])?);
    // The database of checksums is `NAME`, `NAME+KEY`, or either with a URL after it.
    let sums = runner.output(program, &["env", "GOSUMDB"])?;
    let name = sums
        .trim()
        .split(['+', ' '])
        .next()
        .filter(|it| it.contains('.'));
    let url = urls_in(&sums)
        .pop()
        .or_else(|| format!("https://{}/", name?).parse().ok());
    answer.registries.extend(url);
    Ok(answer)
}

fn gem(runner: &Runner, program: &str) -> Result<Answer> {
    Ok(Answer::of(&runner.output(program, &["sources", "--list"])?))
}

fn conda(runner: &Runner, program: &str) -> Result<Answer> {
    let facts: Value = serde_json::from_str(&runner.output(program, &["info", "--json"])?)?;
    Ok(Answer::of(&facts["channels"].to_string()))
}

fn apt(runner: &Runner, program: &str) -> Result<Answer> {
    let listed = runner.output(
        program,
        &[
            "indextargets",
            "--no-release-info",
            "--format",
            "$(REPO_URI)dists/$(RELEASE)/InRelease",
        ],
    )?;
    let mut answer = Answer::of(&listed);
    // A source can be a file that lists mirrors.
    for line in listed
        .lines()
        .filter_map(|it| it.strip_prefix("mirror+file:"))
    {
        let file = line.split("/dists/").next().unwrap_or(line);
        answer
            .registries
            .extend(urls_in(&fs::read_to_string(file).unwrap_or_default()));
    }
    Ok(answer)
}

#[test]
fn urls_are_found_in_any_managers_words() {
    let text = "(default https://a.test/simple). 'http://b.test:81/x',sparse+https://c.test/|direct `file:///d`";
    let urls: Vec<_> = urls_in(text).into_iter().map(String::from).collect();
    assert_eq!(
        urls,
        [
            "https://a.test/simple",
            "http://b.test:81/x",
            "https://c.test/"
        ]
    );
}
