//! The file that says whose the chowned files of a container's layer really are.
//!
//! It is a series of records, each ended by a zero byte. The first is `agentrt-owners VERSION LAYER`, and each
//! other is `OWNER HOLDER HEIR PATH`. Records are only appended, each before its chown, so that a crash leaves no
//! file changed without one. The last record of a path counts.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use agentrt_linux::Root;
use agentrt_linux::idmap::Owner;
use rustix::fs::{AtFlags, StatxFlags, statx};

const FORMAT: &str = "agentrt-owners";
const VERSION: &str = "1";
/// It is read whole, and the workload decides how many files there are. This holds some two million.
const MOST_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Entry {
    /// Whose the file is to the engine.
    pub owner: Owner,
    /// Whose it is while the workload runs.
    pub holder: Owner,
    /// The owner of each entry of this directory that is the holder's and has no record. `None` if the directory's
    /// entries were not examined.
    pub heir: Option<Owner>,
}

pub(super) struct Ledger {
    path: PathBuf,
    header: String,
    entries: HashMap<PathBuf, Entry>,
    /// Of the whole records.
    length: usize,
    /// Opened for the first new record, as most containers have none.
    file: Option<File>,
}

impl Ledger {
    /// The ledger of `layer` at `path`. It is empty if there is none, or if that one is another layer's: `ctr` can
    /// give a new container an old one's id.
    pub fn open(path: &Path, layer: &Root) -> io::Result<Self> {
        let birth = statx(layer, c"", AtFlags::EMPTY_PATH, StatxFlags::BTIME)?.stx_btime;
        let mut ledger = Self {
            path: path.into(),
            header: format!("{FORMAT} {VERSION} {}.{}\0", birth.tv_sec, birth.tv_nsec),
            entries: HashMap::new(),
            length: 0,
            file: None,
        };
        let stored = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(ledger),
            read => read?,
        };
        let mut records = stored.split_inclusive(|byte| *byte == 0);
        let header = records.next().unwrap_or_default();
        if header != ledger.header.as_bytes() {
            return refuse_another_version(header).map(|()| ledger);
        }
        ledger.length = header.len();
        // A crash can leave the last record unfinished.
        for (record, (path, entry)) in records.map_while(|it| Some((it, decode(it)?))) {
            ledger.entries.insert(path.into(), entry);
            ledger.length += record.len();
        }
        Ok(ledger)
    }

    pub fn get(&self, path: &Path) -> Option<Entry> {
        self.entries.get(path).copied()
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Path, Entry)> {
        self.entries.iter().map(|(path, entry)| (&**path, *entry))
    }

    /// Past the ledger's limit, the error is [`ErrorKind::FileTooLarge`].
    pub fn record(&mut self, path: &Path, entry: Entry) -> io::Result<()> {
        if self.get(path) == Some(entry) {
            return Ok(());
        }
        let mut bytes = encode(path, entry);
        if self.length == 0 {
            bytes.splice(..0, self.header.bytes());
        }
        if self.length + bytes.len() > MOST_BYTES {
            let why = format!(
                "the list of their names has reached its limit of {} MiB",
                MOST_BYTES >> 20
            );
            return Err(io::Error::new(ErrorKind::FileTooLarge, why));
        }
        let mut file = match self.file.take() {
            Some(file) => file,
            None => self.open_after_the_whole_records()?,
        };
        file.write_all(&bytes)?;
        self.file = Some(file);
        self.length += bytes.len();
        self.entries.insert(path.into(), entry);
        Ok(())
    }

    fn open_after_the_whole_records(&self) -> io::Result<File> {
        let mut options = File::options();
        let file = options
            .create(true)
            .append(true)
            .mode(0o600)
            .open(&self.path)?;
        file.set_len(self.length as u64)?;
        Ok(file)
    }
}

fn refuse_another_version(header: &[u8]) -> io::Result<()> {
    let header = String::from_utf8_lossy(header);
    match header.split(' ').collect::<Vec<_>>()[..] {
        [FORMAT, version, _, ..] if version != VERSION => Err(io::Error::other(format!(
            "their list has format {version}, and this release of agentrt reads {VERSION}; use the release that wrote it"
        ))),
        _ => Ok(()),
    }
}

fn encode(path: &Path, entry: Entry) -> Vec<u8> {
    let text = |(uid, gid): Owner| format!("{uid}:{gid}");
    let heir = entry.heir.map_or("-".into(), text);
    let owners = format!("{} {} {heir} ", text(entry.owner), text(entry.holder));
    [owners.as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat()
}

fn decode(record: &[u8]) -> Option<(&Path, Entry)> {
    let mut fields = record.strip_suffix(b"\0")?.splitn(4, |byte| *byte == b' ');
    let mut next_owner = || {
        let (uid, gid) = str::from_utf8(fields.next()?).ok()?.split_once(':')?;
        uid.parse().ok().zip(gid.parse().ok())
    };
    let entry = Entry {
        owner: next_owner()?,
        holder: next_owner()?,
        heir: next_owner(),
    };
    Some((Path::new(OsStr::from_bytes(fields.next()?)), entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENTRY: Entry = Entry {
        owner: (0, 42),
        holder: (65532, 65532),
        heir: None,
    };

    #[test]
    fn records_of_any_name_outlast_one_that_was_cut_short() {
        let directory = tempfile::tempdir().unwrap();
        let layer = Root::open(directory.path()).unwrap();
        let path = directory.path().join("owners");
        let open = || Ledger::open(&path, &layer).unwrap();
        let odd = Path::new(OsStr::from_bytes(b"/a b\n\xff"));
        let with_heir = Entry {
            heir: Some((7, 8)),
            ..ENTRY
        };
        open().record(odd, ENTRY).unwrap();
        open().record(odd, with_heir).unwrap();
        let mut file = File::options().append(true).open(&path).unwrap();
        file.write_all(b"0:0 1:1 - /unfinis").unwrap();
        open().record("/later".as_ref(), ENTRY).unwrap();

        let ledger = open();
        assert_eq!(ledger.entries().count(), 2);
        assert_eq!(ledger.get(odd), Some(with_heir));
        assert_eq!(ledger.get("/later".as_ref()), Some(ENTRY));
    }

    #[test]
    fn another_layers_ledger_is_empty_and_a_later_format_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let layer = Root::open(directory.path()).unwrap();
        let path = directory.path().join("owners");
        let with_header = |header: &str| {
            fs::write(&path, format!("{header}0:42 65532:65532 - /file\0")).unwrap();
            Ledger::open(&path, &layer)
        };
        let other = with_header("agentrt-owners 1 1.1\0").unwrap();
        assert_eq!(other.entries().count(), 0);
        let own = with_header(&other.header).unwrap();
        assert_eq!(own.get("/file".as_ref()), Some(ENTRY));
        let refusal = with_header("agentrt-owners 2 1.1\0").err().unwrap();
        assert!(refusal.to_string().contains("format 2"), "{refusal}");
    }

    #[test]
    fn a_full_ledger_takes_no_more() {
        let directory = tempfile::tempdir().unwrap();
        let layer = Root::open(directory.path()).unwrap();
        let mut ledger = Ledger::open(&directory.path().join("owners"), &layer).unwrap();
        ledger.record("/first".as_ref(), ENTRY).unwrap();
        ledger.length = MOST_BYTES - 1;
        let refusal = ledger.record("/second".as_ref(), ENTRY).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::FileTooLarge);
        assert_eq!(ledger.entries().count(), 1);
    }
}
