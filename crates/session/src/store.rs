//! The data directory: `sessions/ID/`, and a link `last` that holds the latest id. Each session
//! keeps the link that it displaced, so the latest few are found without looking at the rest.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::error::{Context, Error, Result, if_present};
use crate::session::{META, Meta, Session, modified};

const LAST: &str = "last";
const PREVIOUS: &str = "previous";

#[derive(Clone, Debug)]
pub struct Store {
    pub(crate) root: PathBuf,
}

pub(crate) fn is_id(text: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_+-.".contains(&byte);
    (1..=255).contains(&text.len()) && text.bytes().all(plain) && !matches!(text, "." | "..")
}

fn linked_id(link: &Path) -> Option<String> {
    let target = fs::read_link(link).ok()?;
    Some(target.file_name()?.to_str().filter(|id| is_id(id))?.into())
}

pub(crate) fn make_private_dir(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .cannot("create", path)
}

impl Store {
    pub fn new(data_dir: &Path) -> Self {
        Self {
            root: data_dir.into(),
        }
    }

    fn sessions_dir(&self) -> PathBuf {
        self.root.join("sessions")
    }

    /// Creates the session, or reopens it for a restart, and makes it `last`.
    pub fn begin(&self, meta: Meta) -> Result<Session> {
        if !is_id(&meta.id) {
            return Err(Error::BadId(meta.id));
        }
        let dir = self.sessions_dir().join(&meta.id);
        make_private_dir(&dir)?;
        let session = Session::start(dir, meta)?;

        let draft = session.dir().join(PREVIOUS);
        let last = self.root.join(LAST);
        if_present(fs::remove_file(&draft))
            .and_then(|_| symlink(Path::new("sessions").join(&session.meta().id), &draft))
            .and_then(|()| {
                renameat_with(CWD, &draft, CWD, &last, RenameFlags::EXCHANGE)
                    .or_else(|_| fs::rename(&draft, &last))
            })
            .cannot("write", &last)?;
        Ok(session)
    }

    pub fn session(&self, exact_id: &str) -> Result<Session> {
        let dir = self.sessions_dir().join(exact_id);
        if !is_id(exact_id)
            || if_present(fs::metadata(&dir))
                .cannot("read", &dir)?
                .is_none()
        {
            return Err(self.unknown(exact_id));
        }
        Session::load(dir, exact_id)
    }

    /// By `last`, else by id, else the latest of that name, else by a unique prefix of an id.
    pub fn find(&self, query: &str) -> Result<Session> {
        let id = (query == LAST)
            .then(|| linked_id(&self.root.join(LAST)))
            .flatten();
        match self.session(id.as_deref().unwrap_or(query)) {
            Err(Error::Unknown { .. }) if !query.is_empty() => {}
            found => return found,
        }
        let ids = self.ids()?;
        let named =
            |session: &Session| query == LAST || session.meta().name.as_deref() == Some(query);
        if let Some(session) = ids
            .iter()
            .filter_map(|id| self.session(id).ok())
            .find(named)
        {
            return Ok(session);
        }
        let mut prefixed = ids.into_iter().filter(|id| id.starts_with(query));
        match (prefixed.next(), prefixed.next()) {
            (Some(id), None) => self.session(&id),
            (Some(first), Some(second)) => Err(Error::Ambiguous {
                query: query.into(),
                first,
                second,
            }),
            (None, _) => Err(self.unknown(query)),
        }
    }

    /// Every id, the latest started first. No file is opened.
    pub fn ids(&self) -> Result<Vec<String>> {
        let dir = self.sessions_dir();
        let entries = if_present(fs::read_dir(&dir)).cannot("read", &dir)?;
        let names = entries
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name());
        let mut ids: Vec<_> = names
            .filter_map(|name| name.into_string().ok().filter(|id| is_id(id)))
            .collect();
        ids.sort_by_cached_key(|id| Reverse(modified(&dir.join(id).join(META))));
        Ok(ids)
    }

    /// The first `count` of [`Store::ids`], and how many more there are.
    pub fn latest(&self, count: usize) -> Result<(Vec<String>, usize)> {
        if let Some(found) = self.follow_links(count) {
            return Ok(found);
        }
        let mut ids = self.ids()?;
        let more = ids.drain(count.min(ids.len())..).len();
        Ok((ids, more))
    }

    /// `None` where a removal has broken the chain, or a restart has made it a loop.
    fn follow_links(&self, count: usize) -> Option<(Vec<String>, usize)> {
        let dir = self.sessions_dir();
        let mut link = self.root.join(LAST);
        let mut ids = Vec::new();
        while ids.len() < count {
            let id = linked_id(&link).filter(|id| !ids.contains(id) && dir.join(id).exists())?;
            link = dir.join(&id).join(PREVIOUS);
            ids.push(id);
        }
        // Most file systems count a directory's subdirectories among its links.
        let total = match dir.metadata().ok()?.nlink() {
            links @ 3.. => links as usize - 2,
            _ => fs::read_dir(&dir).ok()?.count(),
        };
        Some((ids, total.saturating_sub(count)))
    }

    /// Every session that this release can read, the latest started first.
    pub fn list(&self) -> Result<Vec<Session>> {
        let mut sessions: Vec<_> = self
            .ids()?
            .iter()
            .filter_map(|id| self.session(id).ok())
            .collect();
        sessions.sort_by_key(|session| Reverse(session.started()));
        Ok(sessions)
    }

    fn unknown(&self, query: &str) -> Error {
        Error::Unknown {
            query: query.into(),
            store: self.root.clone(),
        }
    }
}
