//! Which changes `apply` holds back: those that the host would later run or trust unasked.

use std::collections::{HashMap, HashSet};

use super::{Change, Changes, Role};
use crate::error::{Result, if_present};
use crate::fs::{Kind, path};
use crate::git::{self, Index};

/// The path to name, which is the change's own or a directory above it, and the reason.
pub type Hold<'a> = (&'a [u8], &'static str);

pub const GIT: &str = "git runs it, or what it names";
pub const HISTORY: &str = "it removes or rewrites git's history";
pub const TRACKS_HIDDEN: &str =
    "it makes git track a hidden file, which the next container would then see";
const WORKTREE: &str = "it registers or drops a linked worktree";
const NAMED: &str = "a hook or a setting on the host leads to it";
const TOOL: &str = "a tool on the host runs it, or what it names";
const EDITOR: &str = "an editor runs what its settings name";
const AGENT: &str = "an agent runs what its settings name";
const SHELL: &str = "a shell or a login runs it";
const CI: &str = "CI runs it on the next push";

/// Paths by their last components, folded. Everything beneath one is held with it.
const NAMES: [(&str, &str); 6] = [
    (
        GIT,
        ".gitmodules .gitconfig .config/git .githooks .husky .hg/hgrc .lfsconfig",
    ),
    (
        TOOL,
        ".envrc .pre-commit-config.yaml .pre-commit-config.yml lefthook.yml .lefthook.yml \
         lefthook-local.yml .cargo/config .cargo/config.toml .mise.toml mise.toml .gdbinit .lldbinit",
    ),
    (
        EDITOR,
        ".vscode .idea .devcontainer .devcontainer.json .zed .helix .exrc .vimrc .nvim.lua .nvimrc \
         .dir-locals.el .emacs .emacs.d .config/nvim",
    ),
    (
        AGENT,
        ".mcp.json .claude .claude.json .codex .cursor .gemini .windsurf .continue .opencode \
         opencode.json .aider.conf.yml .config/agentrt",
    ),
    (
        SHELL,
        ".profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .zshrc .zshenv \
         .zprofile .zlogin .zlogout .cshrc .tcshrc .kshrc .xprofile .xinitrc .pam_environment .ssh \
         .config/fish .config/autostart .config/systemd .config/environment.d .local/bin",
    ),
    (
        CI,
        ".github/workflows .github/actions .gitlab-ci.yml .circleci .buildkite .forgejo/workflows \
         .gitea/workflows .travis.yml azure-pipelines.yml bitbucket-pipelines.yml jenkinsfile",
    ),
];

/// What may change at the top of a git directory. Anything else there is held, known or not.
const GIT_STATE: &str = "objects refs reftable logs index head orig_head fetch_head merge_head \
    cherry_pick_head revert_head rebase_head auto_merge merge_msg merge_mode merge_rr squash_msg \
    commit_editmsg tag_editmsg packed-refs shallow description branches rr-cache lfs info hooks \
    modules worktrees";
/// What is held at any depth where one git directory can lie within another.
const GIT_CONTROL: &str = "config config.worktree commondir gitdir alternates http-alternates \
    attributes grafts rebase-merge rebase-apply sequencer";

/// The rules for one workspace.
pub struct Holds<'a> {
    pub(super) changes: &'a Changes<'a>,
    /// `NAMES` by last component, each with its directory (or nothing) and the reason.
    names: HashMap<&'static str, Vec<(&'static str, &'static str)>>,
    trusted: HashSet<Vec<u8>>,
}

impl<'a> Holds<'a> {
    pub fn new(changes: &'a Changes) -> Result<Self> {
        let mut holds = Self {
            changes,
            names: HashMap::new(),
            trusted: HashSet::new(),
        };
        for (reason, names) in NAMES {
            for name in names.split(' ') {
                let (dir, last) = name.rsplit_once('/').unwrap_or(("", name));
                holds.names.entry(last).or_default().push((dir, reason));
            }
        }
        if let Some(host) = &changes.view.host {
            holds.trusted = holds.find_trusted(host)?;
        }
        Ok(holds)
    }

    /// Why `change` is held back, if it is.
    pub fn of_change<'c>(&self, change: &'c Change) -> Result<Option<Hold<'c>>> {
        let at = change.path.as_slice();
        let by_place = self.by_name(at, Some(change)).or(self.by_trust(at));
        let Some(new) = change.new.as_ref().filter(|_| by_place.is_none()) else {
            return Ok(by_place);
        };
        let reason = match new.stamp.kind {
            Kind::File if new.stamp.mode & 0o6000 != 0 => Some("it is setuid or setgid"),
            Kind::Fifo => Some("it is a FIFO, which blocks whatever reads it"),
            Kind::File | Kind::Symlink if self.wakes_a_repository(at) => Some(GIT),
            Kind::Symlink => if_present(self.changes.view.link_target(at, new))?
                .and_then(|target| self.of_link(at, &target)),
            _ => None,
        };
        Ok(reason.map(|reason| (at, reason)))
    }

    /// Why a commit that changes `at` would be held back, if it were a change to the working tree.
    pub fn of_committed<'c>(&self, at: &'c [u8], link_target: Option<&[u8]>) -> Option<Hold<'c>> {
        if self.changes.view.baseline.hides(at) {
            return Some((at, TRACKS_HIDDEN));
        }
        let as_link = || Some((at, self.of_link(at, link_target?)?));
        (self.by_name(at, None).or(self.by_trust(at))).or_else(as_link)
    }

    fn by_trust<'c>(&self, at: &'c [u8]) -> Option<Hold<'c>> {
        let trusted = path::lineage(at).find(|at| self.trusted.contains(*at));
        // With `core.hooksPath = .`, every file at the top may be a hook.
        let at_the_top = self.trusted.contains(&b""[..]) && path::parent(at).is_empty();
        Some((trusted.or(at_the_top.then_some(at))?, NAMED))
    }

    fn of_link(&self, at: &[u8], target: &[u8]) -> Option<&'static str> {
        let name = fold(path::name(at));
        // `.github` as a link would put any directory's `workflows` in force.
        let leads_to_settings = self.names.values().flatten().any(|(dir, _)| *dir == name)
            || self.trusted.iter().any(|it| path::below(it, at).is_some());
        match path::resolve(path::parent(at), target) {
            _ if leads_to_settings => Some("it is a link in place of a directory of settings"),
            None => Some("it is a link that leads out of the workspace"),
            Some(target) if self.changes.view.baseline.hides(&target) => {
                Some("it is a link to a hidden file")
            }
            Some(_) => None,
        }
    }

    /// With no `change`, `at` is judged as a file that is there.
    pub(super) fn by_name<'c>(&self, at: &'c [u8], change: Option<&Change>) -> Option<Hold<'c>> {
        let mut prefixes: Vec<_> = path::lineage(at).collect();
        prefixes.reverse();
        let folded: Vec<_> = path::components(at).map(fold).collect();
        let mut is_vendored = false;
        for (depth, (name, &prefix)) in folded.iter().zip(&prefixes).enumerate() {
            if name == ".git" || name == "git~1" {
                let hold = self.git_hold(change, &prefixes[depth..], &folded[depth + 1..]);
                if hold.is_some() {
                    return hold;
                }
            } else if matches!(&name[..], "config" | "hooks" | "commondir")
                && self.is_bare_repository(path::parent(prefix))
            {
                return Some((prefix, GIT));
            }
            // Packages ship their authors' settings by the hundred, and nothing opens those.
            is_vendored |= name == "node_modules" || name == "site-packages";
            let parent = depth.checked_sub(1).map_or("", |above| &folded[above]);
            // Claude Code checks out branches there. What such a checkout holds is judged by its own names.
            let is_checkout = name == ".claude"
                && match folded.get(depth + 1) {
                    Some(next) => next == "worktrees",
                    None => {
                        self.has(prefix, b"worktrees")
                            && change.is_some_and(|it| !it.is_about_a_file())
                    }
                };
            let known = self
                .names
                .get(name.as_str())
                .filter(|_| !is_vendored && !is_checkout);
            let mut known = known.into_iter().flatten();
            if let Some((_, reason)) = known.find(|(dir, _)| dir.is_empty() || *dir == parent) {
                return Some((prefix, reason));
            }
        }
        (folded.last()?.ends_with(".code-workspace")).then_some((at, EDITOR))
    }

    /// `prefixes` run from the git directory down to the change, and `inner` are the names below it.
    fn git_hold<'c>(
        &self,
        change: Option<&Change>,
        prefixes: &[&'c [u8]],
        inner: &[String],
    ) -> Option<Hold<'c>> {
        let git_dir = *prefixes.first()?;
        let at = *prefixes.last()?;
        let own_change = self.changes.position(git_dir);
        let own_change = own_change.map(|index| &self.changes.list[index]);
        if own_change.is_some_and(|own| own.is_about_a_file()) {
            return Some((git_dir, GIT));
        } else if own_change.is_some_and(|own| own.new.is_none())
            // A `.git` that holds a hidden file is never removed itself.
            || self.changes.view.removed.contains(&path::join(git_dir, git::layout::HEAD))
        {
            return Some((git_dir, HISTORY));
        }
        let is_file = change.is_none_or(Change::is_about_a_file);
        let was_there = change.is_some_and(|change| change.base_file().is_some());
        let top = inner.first()?.as_str();
        let last = inner.last()?;
        let is_in = |list: &str, name: &str| list.split(' ').any(|known| known == name);
        if !is_in(GIT_STATE, top) && !top.starts_with("sharedindex.") && !top.starts_with("bisect_")
        {
            return Some((prefixes[1], GIT));
        }
        if top == "worktrees" {
            return Some((prefixes[inner.len().min(2)], WORKTREE));
        } else if last == "shallow" && matches!(change?.role, Role::Git(..)) {
            return Some((at, HISTORY));
        }
        // A branch may have any name.
        let names = inner.iter().zip(&prefixes[1..]);
        for (name, &prefix) in names.filter(|_| top != "refs" && top != "logs") {
            let is_hook = name == "hooks" && is_file && !last.ends_with(".sample");
            let is_object = name == "objects" && !inner.iter().any(|name| name == "info");
            if is_in(GIT_CONTROL, name) {
                return Some((prefix, GIT));
            } else if is_hook {
                return Some((at, GIT));
            } else if is_object && was_there {
                return Some((prefix, HISTORY));
            }
        }
        if change?.new.as_ref()?.stamp.kind == Kind::Symlink {
            return Some((at, GIT));
        }
        (last == "index" && self.tracks_hidden(at, git_dir)).then_some((at, TRACKS_HIDDEN))
    }

    /// For the index at `at` of a repository that the workload made.
    fn tracks_hidden(&self, at: &[u8], git_dir: &[u8]) -> bool {
        let file = self.changes.view.merged_file(at);
        let open = |name: &[u8]| match name {
            git::layout::INDEX => file.as_ref()?.try_clone().ok(),
            _ => self
                .changes
                .view
                .merged_file(&path::join(path::parent(at), name)),
        };
        let Some(index) = Index::read(open) else {
            return false;
        };
        let top = path::parent(git_dir);
        let is_own = path::parent(at) == git_dir;
        let mut hidden = self.changes.view.baseline.hidden.iter();
        hidden.any(|hidden| match path::below(hidden, top) {
            Some(rest) if is_own => index.tracks(rest),
            // A submodule's top is not known here, so every tail of the path counts.
            Some(rest) => path::lineage(rest).any(|dir| {
                path::below(rest, path::parent(dir)).is_some_and(|tail| index.tracks(tail))
            }),
            None => false,
        })
    }

    /// git takes a directory with a `HEAD` in it for a repository, whatever its name.
    fn is_bare_repository(&self, dir: &[u8]) -> bool {
        let has = |name: &[u8]| self.has(dir, name);
        git::split_git_dir(dir).is_none_or(|(_, inner)| !inner.is_empty())
            && (has(b"HEAD") || has(b"head") && has(b"objects"))
    }

    /// Whether this new `HEAD` would put in force what an earlier `apply` let through as harmless.
    fn wakes_a_repository(&self, head: &[u8]) -> bool {
        let dir = path::parent(head);
        let known = &self.changes.view.baseline.records;
        let controls = [&b"config"[..], b"hooks", b"commondir"];
        fold(path::name(head)) == "head"
            && !known.contains_key(head)
            && (controls.iter()).any(|name| known.contains_key(&path::join(dir, name)))
    }

    fn has(&self, dir: &[u8], name: &[u8]) -> bool {
        let at = path::join(dir, name);
        let view = self.changes.view;
        view.nodes.contains_key(&at) || view.baseline.records.contains_key(&at)
    }
}

/// A name as a file system that ignores case might take it. Such a one may also skip invisible
/// characters (HFS+), or trailing dots and spaces and a `:stream` (NTFS).
fn fold(name: &[u8]) -> String {
    let is_ignorable = |c: &char| {
        matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}')
    };
    let name = String::from_utf8_lossy(name);
    let name = name.split([':', '\\']).next().unwrap_or_default();
    let mut folded = if name.is_ascii() {
        name.to_ascii_lowercase()
    } else {
        let visible: String = name.chars().filter(|c| !is_ignorable(c)).collect();
        // Through upper case, so that the long s becomes `s`.
        visible.to_uppercase().to_lowercase()
    };
    folded.truncate(folded.trim_end_matches(['.', ' ']).len());
    folded
}
