//! The one matcher for `filesystem.hide`. It judges names, and touches no file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use globset::{GlobBuilder, GlobMatcher};

/// A file named so shows the shape of a secret, and holds none.
const TEMPLATE_WORDS: [&str; 7] = [
    "example", "sample", "template", "tmpl", "tpl", "dist", "defaults",
];
/// Where package managers unpack other people's code, with the keys of its tests.
const DEPENDENCIES: [&str; 14] = [
    "node_modules",
    "bower_components",
    ".pnpm-store",
    "site-packages",
    "dist-packages",
    "pkg/mod",
    ".cargo/registry",
    ".cargo/git",
    ".m2/repository",
    ".gradle/caches",
    ".terraform/providers",
    ".terraform/modules",
    ".gem",
    "ruby/gems",
];
/// Anyone may call a directory `vendor`. It is a package manager's if one of these stands beside it.
const MANIFESTS: [&str; 4] = ["go.mod", "composer.json", "Cargo.toml", "Gemfile"];
/// What people call the files that the default globs are for.
const USUAL_NAMES: &str = ".env.local .env.dev .env.development .env.development.local .env.test \
    .env.test.local .env.staging .env.prod .env.production .env.production.local .env.bak .env.secret \
    .env.secrets .env-prod dev.env local.env prod.env production.env secret.env secrets.env staging.env \
    private.key secret.key server.key tls.key terraform.tfstate";

/// What the patterns say of one path.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub enum Ruling<'a> {
    Unmatched,
    /// By this pattern.
    Hidden(&'a str),
    /// A `!` pattern takes it back, with all that it holds.
    Spared,
}

/// The patterns of one profile.
pub struct Hide {
    hiding: Vec<Pattern>,
    sparing: Vec<Pattern>,
    /// For each byte, the last bytes of the names that start with it and can match a pattern.
    ends: Vec<[bool; 256]>,
    /// But a pattern such as `*.tfstate.*` is known by its middle.
    middles: Vec<Vec<u8>>,
}

impl Hide {
    /// A pattern that starts with `/` is a path of the caller's own, and is passed over.
    pub fn new(patterns: &[String]) -> Self {
        let mut hiding = Vec::new();
        let mut sparing = Vec::new();
        for text in patterns.iter().filter(|text| !text.starts_with('/')) {
            match text.strip_prefix('!') {
                Some(text) => sparing.push(Pattern::new(text)),
                None => hiding.push(Pattern::new(text)),
            }
        }
        let mut ends = vec![[false; 256]; 256];
        let any_or = |byte: Option<&u8>| byte.map_or(0..=255, |&it| it.into()..=it.into());
        let mut middles = Vec::new();
        for pattern in hiding.iter().chain(&sparing) {
            if let Some(middle) = pattern.middle() {
                middles.push(middle.into());
                continue;
            }
            for lasts in &mut ends[any_or(pattern.name_starts.first())] {
                lasts[any_or(pattern.name_ends.last())].fill(true);
            }
        }
        Self {
            ends,
            middles,
            hiding,
            sparing,
        }
    }

    /// Judges the entry `name` by itself. `whole` gives its path on the host, which few names need.
    /// In a dependency, only a pattern that names a directory too applies.
    pub fn rule(
        &self,
        name: &[u8],
        whole: impl Fn() -> PathBuf,
        in_dependency: bool,
    ) -> Ruling<'_> {
        if !self.could_match(name) {
            return Ruling::Unmatched;
        }
        let matches = |pattern: &&Pattern| pattern.fits(name) && pattern.matches(&whole());
        if self.sparing.iter().any(|pattern| matches(&pattern)) {
            return Ruling::Spared;
        }
        let mut hiding = self.hiding.iter().filter(matches);
        match hiding.find(|pattern| !in_dependency || pattern.text.contains('/')) {
            Some(pattern) if template_for(name).is_none() => Ruling::Hidden(&pattern.text),
            _ => Ruling::Unmatched,
        }
    }

    /// A quick test, which nearly every name of a project fails.
    fn could_match(&self, name: &[u8]) -> bool {
        let (Some(&first), Some(&last)) = (name.first(), name.last()) else {
            return false;
        };
        let holds = |middle: &Vec<u8>| {
            name.windows(middle.len())
                .any(|part| part.iter().eq(middle))
        };
        self.ends[usize::from(first)][usize::from(last)] || self.middles.iter().any(holds)
    }

    /// What the patterns say of `path` and the directories above it. A `!` anywhere wins.
    pub fn rule_from_the_top(&self, path: &Path) -> Ruling<'_> {
        let mut ruling = Ruling::Unmatched;
        for at in path.ancestors() {
            let name = at.file_name().unwrap_or_default().as_bytes();
            match self.rule(name, || at.into(), in_dependency(at)) {
                Ruling::Spared => return Ruling::Spared,
                Ruling::Unmatched => {}
                hidden => ruling = hidden,
            }
        }
        ruling
    }

    /// Whether a `!` pattern leads through a directory called `name`, as `!.aws/config` does.
    pub fn spares_within(&self, name: &[u8]) -> bool {
        self.sparing.iter().any(|pattern| {
            let mut directories = pattern.text.rsplit('/').skip(1);
            directories.any(|directory| directory.as_bytes() == name)
        })
    }

    /// The relative paths at which a hidden file is likeliest to appear. The caller must still
    /// [`rule`](Self::rule) on each.
    pub fn likely_paths(&self) -> impl Iterator<Item = &str> {
        let texts = self.hiding.iter().map(|pattern| pattern.text.as_str());
        let literal = texts.filter(|text| !text.contains(Pattern::SPECIAL));
        literal.chain(USUAL_NAMES.split(' '))
    }
}

/// The name that a copy of the template `name` would get. `None` if it is no template.
pub fn template_for(name: &[u8]) -> Option<&[u8]> {
    let mut stems = TEMPLATE_WORDS
        .iter()
        .filter_map(|word| name.strip_suffix(word.as_bytes()));
    match stems.next()? {
        [stem @ .., b'.' | b'-' | b'_'] => Some(stem),
        _ => None,
    }
}

/// Whether `directory` holds packages. Go's cache has any name, and gives each module its version.
pub fn holds_dependencies(directory: &Path) -> bool {
    let name = directory.file_name().map_or(&b""[..], OsStr::as_bytes);
    let has_version = |three: &[u8]| three.starts_with(b"@v") && three[2].is_ascii_digit();
    DEPENDENCIES.iter().any(|it| directory.ends_with(it)) || name.windows(3).any(has_version)
}

/// The files of which any one would show that a package manager fills `directory`.
pub fn manifests_of(directory: &Path) -> impl Iterator<Item = PathBuf> {
    let manifests = MANIFESTS.iter().filter(|_| directory.ends_with("vendor"));
    manifests.map(|name| directory.with_file_name(name))
}

fn in_dependency(path: &Path) -> bool {
    path.ancestors().skip(1).any(holds_dependencies)
}

/// Compiling a glob costs more than a small search, so it waits for a name that fits its ends.
struct Pattern {
    text: String,
    name_starts: Vec<u8>,
    name_ends: Vec<u8>,
    matcher: OnceLock<Option<GlobMatcher>>,
}

impl Pattern {
    const SPECIAL: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];

    fn new(text: &str) -> Self {
        let text = text.trim_end_matches('/');
        // A slash within brackets or braces need not start the last component.
        let name = match text.rsplit_once('/') {
            Some(_) if text.contains(['[', '{']) => "*",
            Some((_, name)) => name,
            None => text,
        };
        Self {
            text: text.into(),
            name_starts: name.split(Self::SPECIAL).next().unwrap_or("").into(),
            name_ends: name.rsplit(Self::SPECIAL).next().unwrap_or("").into(),
            matcher: OnceLock::new(),
        }
    }

    /// The plain text of a pattern that is `*TEXT*`.
    fn middle(&self) -> Option<&[u8]> {
        let middle = self.text.strip_prefix('*')?.strip_suffix('*')?;
        let is_plain =
            !middle.is_empty() && !middle.contains(Self::SPECIAL) && !middle.contains('/');
        is_plain.then_some(middle.as_bytes())
    }

    fn fits(&self, name: &[u8]) -> bool {
        // Nearly all names fail at the first byte compared, where a call to `memcmp` costs more.
        let are_same = |(one, other)| one == other;
        name.len() >= self.name_starts.len().max(self.name_ends.len())
            && name.iter().zip(&self.name_starts).all(are_same)
            && name
                .iter()
                .rev()
                .zip(self.name_ends.iter().rev())
                .all(are_same)
    }

    /// A profile's globs have been checked. One that fails all the same matches whatever fits it.
    fn matches(&self, whole: &Path) -> bool {
        if !self.text.contains(Self::SPECIAL) {
            return whole.ends_with(&self.text);
        }
        let compile = || {
            let anywhere = format!("**/{}", self.text);
            let glob = GlobBuilder::new(&anywhere).literal_separator(true).build();
            Some(glob.ok()?.compile_matcher())
        };
        let matcher = self.matcher.get_or_init(compile).as_ref();
        matcher.is_none_or(|matcher| matcher.is_match(whole))
    }
}
