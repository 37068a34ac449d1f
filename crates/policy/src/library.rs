//! Finds profiles, presets and agents by name: the operator's files first, then the built-in ones.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::agent::Agent;
use crate::document::{Document, Node};
use crate::draft::{Draft, Grant};
use crate::error::{Error, quoted, suggest};
use crate::profile::Profile;
use crate::rule::Rule;

macro_rules! embed {
    ($directory:literal: $($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../", $directory, "/", $name, ".toml")))),*]
    };
}

const PROFILES: &[(&str, &str)] =
    embed!("profiles": "benchmark", "coding", "default", "kubernetes", "strict");
const PRESETS: &[(&str, &str)] = embed!("profiles/presets":
    "anthropic", "claude", "codex", "gemini", "gemini-cli", "github", "github-read", "huggingface", "openai",
    "opencode", "public");
const AGENTS: &[(&str, &str)] = embed!("profiles/agents": "claude", "codex", "gemini", "opencode");

/// The preset that `agentrt profile detect` writes.
pub const PACKAGES: &str = "packages";

const DEFAULT: &str = "default";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Profile,
    Preset,
    Agent,
}

impl Kind {
    fn word(self) -> &'static str {
        match self {
            Self::Profile => "profile",
            Self::Preset => "preset",
            Self::Agent => "agent",
        }
    }

    fn builtins(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Profile => PROFILES,
            Self::Preset => PRESETS,
            Self::Agent => AGENTS,
        }
    }

    fn builtin(self, name: &str) -> Option<Document> {
        let (_, text) = self.builtins().iter().find(|(own, _)| *own == name)?;
        Some(Document::builtin(name, text))
    }
}

/// One profile or preset that a name stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Listing {
    pub name: String,
    /// `None` for a built-in.
    pub file: Option<PathBuf>,
    /// The comment on its first line.
    pub summary: String,
}

#[derive(Clone, Copy)]
pub struct Library<'a> {
    config_dir: Option<&'a Path>,
}

impl<'a> Library<'a> {
    pub fn new(config_dir: &'a Path) -> Self {
        Self {
            config_dir: Some(config_dir),
        }
    }

    pub(crate) fn builtin() -> Self {
        Self { config_dir: None }
    }

    pub fn is_path(name_or_path: &str) -> bool {
        name_or_path.contains('/') || name_or_path.ends_with(".toml")
    }

    /// Loads a profile by name, or from a path.
    pub fn profile(self, name_or_path: &str) -> Result<Profile, Error> {
        self.draft(name_or_path).map(Draft::finish)
    }

    /// Loads a preset, to see that it is sound.
    pub fn check_preset(self, name: &str) -> Result<(), Error> {
        self.preset(name, &[]).map(drop)
    }

    pub fn agent(self, name: &str) -> Result<Agent, Error> {
        let document = self.read(Kind::Agent, name)?;
        let document = document.or_else(|| Kind::Agent.builtin(name));
        let document = document.ok_or_else(|| self.unknown(Kind::Agent, name))?;
        document.with_root(|root| Agent::read(name, root, &|text| self.grant(text)))
    }

    /// Everything of one kind, by name. Nothing is parsed.
    pub fn list(self, kind: Kind) -> Vec<Listing> {
        let builtins = kind
            .builtins()
            .iter()
            .map(|(name, _)| (name.to_string(), None));
        let entries = self
            .directory(kind)
            .and_then(|path| fs::read_dir(path).ok());
        let files = entries.into_iter().flatten().flatten().filter_map(|entry| {
            let name = entry
                .file_name()
                .to_str()?
                .strip_suffix(".toml")?
                .to_owned();
            is_name(&name).then(|| (name, Some(entry.path())))
        });
        let by_name: BTreeMap<_, _> = builtins.chain(files).collect();
        let describe = |(name, file): (String, Option<PathBuf>)| {
            let document = match &file {
                Some(path) => Document::read(path).ok().flatten(),
                None => kind.builtin(&name),
            };
            let summary = document.map_or(String::new(), |document| document.summary().into());
            Listing {
                name,
                file,
                summary,
            }
        };
        by_name.into_iter().map(describe).collect()
    }

    pub(crate) fn draft(self, name_or_path: &str) -> Result<Draft, Error> {
        if !Self::is_path(name_or_path) {
            return self.named(name_or_path, &[]);
        }
        let path = Path::new(name_or_path);
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        // One of the operator's files means the same by path as by name.
        let own = self
            .file(Kind::Profile, &name)
            .and_then(|own| own.canonicalize().ok());
        if is_name(&name) && own.is_some() && own == path.canonicalize().ok() {
            return self.named(&name, &[]);
        }
        let document = Document::read(path)?.ok_or_else(|| {
            Error::new("there is no profile at this path; give its full path, or a profile's name")
                .at(name_or_path)
        })?;
        self.extend(&document, &name, &[])
    }

    /// `children` are the operator's profiles that led here.
    pub(crate) fn named(self, name: &str, children: &[&str]) -> Result<Draft, Error> {
        let chain = lengthen(children, name, "`extends`")?;
        match self.read(Kind::Profile, name)? {
            Some(document) => self.extend(&document, name, &chain),
            None if name.contains(|c: char| c.is_ascii_uppercase()) => {
                self.named(&name.to_ascii_lowercase(), children)
            }
            None => {
                Self::builtin_draft(name).unwrap_or_else(|| Err(self.unknown(Kind::Profile, name)))
            }
        }
    }

    /// Built-in profiles stand on the built-in `default`, so that no file changes what they mean.
    fn builtin_draft(name: &str) -> Option<Result<Draft, Error>> {
        let mut layers = vec![Kind::Profile.builtin(name)?];
        layers.extend(Kind::Profile.builtin(DEFAULT).filter(|_| name != DEFAULT));
        let mut draft = Draft::blank();
        draft.profile.name = name.into();
        let expand = |text: &str| Self::builtin().grant(text);
        let apply = |layer: &Document| layer.with_root(|root| draft.apply(root, &expand));
        Some(layers.iter().rev().try_for_each(apply).map(|()| draft))
    }

    fn extend(self, document: &Document, name: &str, chain: &[&str]) -> Result<Draft, Error> {
        let shadowed = || chain.last().and_then(|own| Self::builtin_draft(own));
        document.with_root(|root| {
            let mut draft = match root.get("extends")? {
                Some(node) => node.parse(|parent| {
                    let builtin = if parent.eq_ignore_ascii_case(name) {
                        shadowed()
                    } else {
                        None
                    };
                    builtin.unwrap_or_else(|| self.named(parent, chain))
                })?,
                None => shadowed().unwrap_or_else(|| match self.is_under_default(chain) {
                    true => Self::builtin().named(DEFAULT, &[]),
                    false => self.named(DEFAULT, chain),
                })?,
            };
            draft.profile.name = name.into();
            draft.apply(root, &|text| self.grant(text))?;
            Ok(draft)
        })
    }

    /// Whether the operator's `default` extends the last of `chain`, which then cannot extend it.
    fn is_under_default(self, chain: &[&str]) -> bool {
        let parent = |name: &String| {
            let named = |root: &Node| {
                root.get("extends")?
                    .map(|node| node.parse(|name| Ok(name.into())))
                    .transpose()
            };
            self.read(Kind::Profile, name)
                .ok()??
                .with_root(named)
                .ok()?
        };
        // Only a cycle is this long, and loading `default` reports it.
        let mut ancestors = std::iter::successors(Some(DEFAULT.into()), parent).take(64);
        ancestors.any(|name| chain.last() == Some(&name.as_str()))
    }

    /// What a rule or an `@preset` allows.
    pub(crate) fn grant(self, text: &str) -> Result<Grant, Error> {
        self.grant_within(text, &[])
    }

    fn grant_within(self, text: &str, chain: &[&str]) -> Result<Grant, Error> {
        match text.trim().strip_prefix('@') {
            // In the preset of that name it is the rule itself, which no list of hosts could spell.
            Some("public") if chain.last() == Some(&"public") => Ok(Grant {
                rules: vec![Rule::PUBLIC],
                ..Grant::default()
            }),
            Some(name) => self.preset(name, chain),
            None => Ok(Grant {
                rules: vec![text.parse()?],
                ..Grant::default()
            }),
        }
    }

    fn preset(self, name: &str, including: &[&str]) -> Result<Grant, Error> {
        let lower = name.to_ascii_lowercase();
        // A file that shadows a built-in preset includes it by naming itself.
        if including.last() == Some(&lower.as_str()) && Kind::Preset.builtin(&lower).is_some() {
            return Self::builtin().preset(&lower, &[]);
        }
        let chain = lengthen(including, &lower, "a preset")?;
        let file = match self.read(Kind::Preset, name)? {
            None if lower != name => self.read(Kind::Preset, &lower)?,
            file => file,
        };
        let (library, document) = match (file, Kind::Preset.builtin(&lower)) {
            (Some(document), _) => (self, document),
            (None, Some(document)) => (Self::builtin(), document),
            (None, None) => return Err(self.unknown(Kind::Preset, name)),
        };
        let expand = |text: &str| library.grant_within(text, &chain);
        let mut grant = document.with_root(|root| Grant::read_preset(root, &expand))?;
        grant.presets.push(lower.clone());
        Ok(grant)
    }

    fn directory(self, kind: Kind) -> Option<PathBuf> {
        Some(self.config_dir?.join(format!("{}s", kind.word())))
    }

    /// Where the operator's file of this name is, or would be.
    pub fn file(self, kind: Kind, name: &str) -> Option<PathBuf> {
        Some(self.directory(kind)?.join(format!("{name}.toml")))
    }

    fn read(self, kind: Kind, name: &str) -> Result<Option<Document>, Error> {
        if !is_name(name) {
            return Err(Error::new(format!(
                "{} is no {}'s name: give its file's name alone, without directory or `.toml`",
                quoted(name),
                kind.word()
            )));
        }
        self.file(kind, name)
            .map_or(Ok(None), |path| Document::read(&path))
    }

    fn unknown(self, kind: Kind, name: &str) -> Error {
        let listings = self.list(kind);
        let names: Vec<_> = listings.iter().map(|entry| entry.name.as_str()).collect();
        let file = self.file(kind, name);
        let file = file.map_or(String::new(), |path| {
            format!(" (it would be {})", path.display())
        });
        let word = kind.word();
        let cure = match (kind, name) {
            (Kind::Preset, PACKAGES) => "`agentrt profile detect` writes it".into(),
            _ => suggest(name, &names),
        };
        Error::new(format!(
            "there is no {word} named {}{file}; {cure}",
            quoted(name)
        ))
    }
}

fn is_name(text: &str) -> bool {
    let plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    (1..=100).contains(&text.len())
        && text.chars().all(plain)
        && !text.starts_with('.')
        && !text.ends_with(".toml")
}

fn lengthen<'a>(chain: &[&'a str], name: &'a str, what: &str) -> Result<Vec<&'a str>, Error> {
    let longer = [chain, &[name]].concat();
    if chain.contains(&name) {
        let circle = longer.join(" -> ");
        return Err(Error::new(format!(
            "{what} leads back to itself ({circle}); remove one link"
        )));
    }
    Ok(longer)
}
