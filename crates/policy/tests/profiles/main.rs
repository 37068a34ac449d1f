//! Profile files, presets, flags and annotations, from text to resolved value.

mod annotations;
mod text;

use std::fs;
use std::time::Duration;

use agentrt_policy::{Kind, Library, Profile, Request, expand_hosts, expand_rule, resolve};
use tempfile::TempDir;

struct Config(TempDir);

impl Config {
    fn new(files: &[(&str, &str)]) -> Self {
        let config = Self(TempDir::new().unwrap());
        files
            .iter()
            .for_each(|(name, text)| config.write(name, text));
        config
    }

    /// `@name` is a preset.
    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let (kind, name) = name
            .strip_prefix('@')
            .map_or(("profiles", name), |name| ("presets", name));
        let directory = self.0.path().join(kind);
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join(format!("{name}.toml")), bytes).unwrap();
    }

    fn load(&self, name: &str) -> Result<Profile, String> {
        Library::new(self.0.path())
            .profile(name)
            .map_err(|error| error.to_string())
    }

    fn annotated(
        &self,
        start: &str,
        may_widen: bool,
        annotations: &[(&str, &str)],
    ) -> Result<Profile, String> {
        let annotations = annotations
            .iter()
            .map(|(key, value)| (format!("agentrt/{key}"), value.to_string()));
        resolve(&Request {
            isolation: None,
            config_dir: self.0.path(),
            profile: None,
            fallback: start,
            allow: &["flag.test".into()],
            end_to_end: &[],
            timeout: Some("10m"),
            annotations: &annotations.collect(),
            annotations_may_widen: may_widen,
        })
        .map_err(|error| error.to_string())
    }
}

fn load(text: &str) -> Result<Profile, String> {
    Config::new(&[("p", text)]).load("p")
}

fn allowed(profile: &Profile) -> Vec<String> {
    profile
        .network
        .allow
        .iter()
        .map(ToString::to_string)
        .collect()
}

#[test]
fn built_in_profiles_differ_as_documented() {
    let [default, strict, coding, benchmark, kubernetes] =
        ["default", "strict", "coding", "benchmark", "kubernetes"]
            .map(|name| Profile::builtin(name).unwrap());
    assert_eq!(default.limits.timeout, Duration::from_secs(4 * 3600));
    assert_eq!(
        (default.limits.memory, default.limits.pids),
        (4 << 30, 2048)
    );
    assert_eq!(default.process.user.to_string(), "65532:65532");
    assert!(default.network == Default::default() && !default.process.ptrace);
    assert!(strict.overrides.is_empty() && strict.filesystem.workspace.is_empty());
    assert!(strict.limits.timeout < default.limits.timeout);
    assert!(coding.process.ptrace);
    assert!(benchmark.filesystem.writable.contains(&"/".into()));
    assert!(kubernetes.overrides.is_empty() && !kubernetes.filesystem.service_account_token);
}

#[test]
fn every_shipped_file_is_embedded_and_loads() {
    let empty = Config::new(&[]);
    let library = Library::new(empty.0.path());
    for (kind, directory) in [
        (Kind::Profile, "profiles"),
        (Kind::Preset, "profiles/presets"),
        (Kind::Agent, "profiles/agents"),
    ] {
        let files =
            fs::read_dir(format!("{}/../../{directory}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let files = files.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = files
            .filter_map(|file| Some(file.strip_suffix(".toml")?.to_owned()))
            .collect();
        names.sort();
        assert_eq!(
            names,
            library
                .list(kind)
                .into_iter()
                .map(|entry| entry.name)
                .collect::<Vec<_>>()
        );
        for name in names {
            match kind {
                Kind::Profile => drop(library.profile(&name).unwrap()),
                Kind::Preset => library.check_preset(&name).unwrap(),
                Kind::Agent => drop(library.agent(&name).unwrap()),
            }
        }
    }
}

#[test]
fn the_default_hides_credentials_and_no_ordinary_file() {
    let hide = Profile::builtin("default").unwrap().filesystem.hide;
    let hidden = |path: &str| {
        hide.iter().any(|pattern| {
            globset::Glob::new(&format!("**/{pattern}"))
                .unwrap()
                .compile_matcher()
                .is_match(path)
        })
    };
    for path in [
        "a/.env",
        ".env.local",
        ".ssh",
        ".config/gh",
        ".docker/config.json",
        "deploy/id_rsa",
    ] {
        assert!(hidden(path), "{path}");
    }
    for path in [
        ".npmrc",
        "certs/ca.pem",
        ".git/config",
        "id_rsa.pub",
        ".docker/Dockerfile",
        ".cargo/config.toml",
    ] {
        assert!(!hidden(path), "{path}");
    }
}

#[test]
fn a_list_replaces_the_parents_unless_it_has_dots() {
    let config = Config::new(&[
        (
            "base",
            "extends = 'coding'\n[network]\nallow = ['a.test']\nports = [80]",
        ),
        (
            "child",
            "extends = 'base'\n[network]\nallow = ['b.test', '...']\nports = [8080]",
        ),
    ]);
    let child = config.load("child").unwrap();
    assert_eq!(allowed(&child), ["b.test", "a.test"]);
    assert_eq!(child.network.ports, [8080]);
    assert!(child.process.ptrace && child.name == "child");
}

#[test]
fn a_file_shadows_and_extends_the_built_in_of_its_name() {
    let config = Config::new(&[
        ("strict", "[network]\nallow = ['a.test']"),
        ("default", "extends = 'site'\n[limits]\npids = 7"),
        ("site", "[network]\nallow = ['site.test']"),
        ("mine", ""),
        ("@github", "[network]\nallow = ['@github', 'git.test']"),
    ]);
    let strict = config.load("strict").unwrap();
    assert!(strict.overrides.is_empty() && allowed(&strict) == ["a.test"]);
    let path = config.0.path().join("profiles/strict.toml");
    assert_eq!(config.load(path.to_str().unwrap()), Ok(strict));
    let mine = config.load("mine").unwrap();
    assert!(mine.limits.pids == 7 && allowed(&mine) == ["site.test"]);
    assert_eq!(
        config.load("site").map(|site| allowed(&site)),
        Ok(vec!["site.test".into()])
    );
    assert_eq!(
        config.load("kubernetes").ok(),
        Profile::builtin("kubernetes").ok()
    );
    assert_eq!(expand_hosts(config.0.path(), "@github").unwrap().len(), 8);
}

#[test]
fn a_dangling_link_does_not_fall_back_to_the_built_in() {
    let config = Config::new(&[("other", "")]);
    std::os::unix::fs::symlink("gone", config.0.path().join("profiles/default.toml")).unwrap();
    assert!(
        config
            .load("default")
            .unwrap_err()
            .contains("leads nowhere")
    );
}

#[test]
fn cycles_are_errors() {
    let config = Config::new(&[
        ("a", "extends = 'b'"),
        ("b", "extends = 'a'"),
        ("c", "network.allow = ['@x']"),
        ("@x", "network.allow = ['@y']"),
        ("@y", "network.allow = ['@x']"),
    ]);
    assert!(config.load("a").unwrap_err().contains("a -> b -> a"));
    assert!(config.load("c").unwrap_err().contains("x -> y -> x"));
}

#[test]
fn a_presets_rules_and_bindings_come_and_go_with_it() {
    let config = Config::new(&[
        ("read", "network.allow = ['@github-read']"),
        (
            "cleared",
            "extends = 'read'\nnetwork.http = []\n[[secrets]]\nenv = 'GH_TOKEN'\nhosts = ['a.test']",
        ),
        ("none", "extends = 'read'\nnetwork.allow = []"),
    ]);
    let cleared = config.load("cleared").unwrap();
    assert_eq!(cleared.network, config.load("read").unwrap().network);
    let bindings: Vec<_> = cleared
        .secrets
        .iter()
        .map(|secret| (secret.env.as_str(), secret.optional))
        .collect();
    assert_eq!(bindings, [("GH_TOKEN", false), ("GITHUB_TOKEN", true)]);
    let none = config.load("none").unwrap();
    assert!(none.secrets.is_empty() && none.network.http.is_empty());
    assert!(expand_rule(config.0.path(), "@github-read").is_err());
    assert!(expand_rule(config.0.path(), "@github").is_ok());
}

#[test]
fn github_read_reads_and_never_writes() {
    let network = load("network.allow = ['@github-read']").unwrap().network;
    let passes = |host: &str, method, path, query| {
        let entries = network
            .http
            .iter()
            .filter(|entry| entry.host.to_string() == host);
        entries
            .flat_map(|entry| &entry.allow)
            .any(|rule| rule.body().is_none() && rule.matches(method, path, query))
    };
    assert!(
        network
            .allow
            .iter()
            .all(|rule| network.http.iter().any(|entry| entry.host == *rule))
    );
    assert!(passes(
        "github.com",
        "GET",
        "/o/r.git/info/refs",
        Some("service=git-upload-pack")
    ));
    assert!(passes(
        "github.com",
        "POST",
        "/o/r.git/git-upload-pack",
        None
    ));
    assert!(passes("api.github.com", "GET", "/repos/o/r/pulls", None));
    assert!(!passes(
        "github.com",
        "GET",
        "/o/r.git/info/refs",
        Some("service=git-receive-pack")
    ));
    assert!(!passes(
        "github.com",
        "POST",
        "/o/r.git/git-receive-pack",
        None
    ));
    for path in [
        "/repos/o/r/pulls",
        "/repos/o/r/issues",
        "/gists",
        "/graphql",
    ] {
        assert!(!passes("api.github.com", "POST", path, None), "{path}");
    }
}

#[test]
fn a_profile_survives_being_stored_and_being_shown() {
    let mut profile = load(
        "[limits]\nexec_timeout = '1m500ms'\ndisk = '1.5GB'\n\
         [hooks]\non_exit = ['/bin/sh', '-c', 'echo \"a\"']\n\
         [network]\nallow = ['@github-read', '@anthropic', '[::1]:80']\nprivate = ['10.1.2.3/8']\n\
         ports = [80]\nca_file = '/ca.pem'\nupstream_proxy = 'http://me:hunter%402@proxy.test:3128/'\n\
         [[secrets]]\nenv = 'A'\nhosts = ['*.a.test']\nfrom_file = '/a'",
    )
    .unwrap();
    let stored = serde_json::to_string(&profile).unwrap();
    assert_eq!(serde_json::from_str::<Profile>(&stored).unwrap(), profile);
    assert!(serde_json::from_str::<Profile>(&stored.replace("65532:", "0:")).is_err());

    let shown = profile.to_toml();
    for text in [
        &shown,
        &format!("{profile:?}"),
        &profile.network.describe("id"),
    ] {
        assert!(!text.contains("hunter"), "{text}");
    }
    let proxy = profile.network.upstream_proxy.as_mut().unwrap();
    let real = proxy.credentials.replace(("me".into(), "***".into()));
    assert_eq!(real, Some(("me".into(), "hunter@2".into())));
    assert_eq!(load(&shown), Ok(profile));
}
