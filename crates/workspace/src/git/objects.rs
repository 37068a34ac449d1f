//! Reading git's objects, loose and packed. Each is checked against its name, so a forged or cyclic
//! one counts as missing.

use agentrt_linux::child::memory_file;
use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use gix_hash::ObjectId;
use gix_object::Kind;
use gix_pack::Bundle;
use gix_pack::cache::lru::StaticLinkedList;
use gix_pack::data::decode::header::ResolvedBase;

use crate::error::{Error, Result};
use crate::fs::{Tree, content, path, proc_path};

pub const MAX_BLOB: u64 = 512 << 20;
const MAX_OTHER: u64 = 32 << 20;
const MAX_TOTAL: u64 = 4 << 30;
/// git writes no longer chain of deltas.
const MAX_DELTAS: u32 = 4095;
const MAX_PACKS: usize = 2000;
/// git follows no longer chain of `info/alternates`.
const MAX_ALTERNATES: usize = 6;
const LONGEST_HEADER: u64 = 32;

pub struct Object {
    pub kind: Kind,
    pub data: Vec<u8>,
}

impl Object {
    /// The content of the file that holds this as a loose object.
    pub fn to_loose(&self) -> io::Result<Vec<u8>> {
        let mut file = ZlibEncoder::new(Vec::new(), Compression::fast());
        file.write_all(&gix_object::encode::loose_header(
            self.kind,
            self.data.len() as u64,
        ))?;
        file.write_all(&self.data)?;
        file.finish()
    }
}

/// Where, in a directory of objects, `id` is when it is loose.
pub fn loose_path(id: ObjectId) -> Vec<u8> {
    let hex = id.to_string();
    format!("{}/{}", &hex[..2], &hex[2..]).into()
}

/// One directory of objects.
pub struct Store<'a> {
    open: super::Opener<'a>,
    packs: Vec<Bundle>,
}

impl<'a> Store<'a> {
    /// `open` opens a file of the directory, and `in_pack_dir` are the names in its `pack`.
    pub fn new(
        hash: gix_hash::Kind,
        open: impl Fn(&[u8]) -> Option<File> + 'a,
        in_pack_dir: impl Iterator<Item = Vec<u8>>,
    ) -> Result<Self> {
        let mut packs = Vec::new();
        for name in in_pack_dir {
            let Some(stem) = name.strip_suffix(b".idx") else {
                continue;
            };
            if packs.len() == MAX_PACKS {
                return Err(Error::Limit("more than 2,000 packs"));
            }
            let part = |suffix: &[u8]| open(&[b"pack/", stem, suffix].concat());
            packs.extend(open_pack(part(b".idx"), part(b".pack"), hash));
        }
        let open = Box::new(open);
        Ok(Self { open, packs })
    }

    /// The directory `dir` of `tree`, and then those that its `info/alternates` lead to.
    pub fn with_alternates(hash: gix_hash::Kind, tree: &'a Tree, dir: &[u8]) -> Result<Vec<Self>> {
        let names = tree.names(&path::join(dir, b"pack"))?.into_iter();
        let own_dir = dir.to_vec();
        let open = move |name: &[u8]| tree.file(&path::join(&own_dir, name)).ok();
        let mut stores = vec![Self::new(hash, open, names.map(|(name, _)| name))?];
        stores[0]
            .alternates(&tree.on_the_host(dir))
            .iter()
            .try_for_each(|dir| Self::add_outside(hash, dir, &mut stores))?;
        Ok(stores)
    }

    /// Adds the directory at the host path `dir`, if it can be opened, and its alternates.
    pub fn add_outside(hash: gix_hash::Kind, dir: &Path, stores: &mut Vec<Self>) -> Result<()> {
        let Some(tree) = Tree::open(dir)
            .ok()
            .filter(|_| stores.len() <= MAX_ALTERNATES)
        else {
            return Ok(());
        };
        let names = tree.names(b"pack").unwrap_or_default().into_iter();
        let open = move |name: &[u8]| tree.file(name).ok();
        let store = Self::new(hash, open, names.map(|(name, _)| name))?;
        let alternates = store.alternates(dir);
        stores.push(store);
        (alternates.iter()).try_for_each(|dir| Self::add_outside(hash, dir, stores))
    }

    fn alternates(&self, own_dir: &Path) -> Vec<std::path::PathBuf> {
        let file = (self.open)(b"info/alternates");
        let text = file.and_then(|file| content::read_bounded(&file, 1 << 16).ok()?);
        let text = text.unwrap_or_default();
        let lines = text.split(|&byte| byte == b'\n');
        let named = lines.filter(|line| !line.is_empty() && !line.starts_with(b"#"));
        named.map(|line| own_dir.join(path::native(line))).collect()
    }

    pub fn packed_ids(&self) -> impl Iterator<Item = ObjectId> {
        let entries = self.packs.iter().flat_map(|pack| pack.index.iter());
        entries.map(|entry| entry.oid)
    }

    fn has(&self, id: ObjectId) -> bool {
        self.has_packed(id) || (self.open)(&loose_path(id)).is_some()
    }

    fn has_packed(&self, id: ObjectId) -> bool {
        self.packs.iter().any(|it| it.index.lookup(id).is_some())
    }
}

fn open_pack(index: Option<File>, pack: Option<File>, hash: gix_hash::Kind) -> Option<Bundle> {
    let index = openable(index?).ok()?;
    let pack = openable(pack?).ok()?;
    let index = gix_pack::index::File::at(proc_path(&index), hash).ok()?;
    let mut data = gix_pack::data::File::at(proc_path(&pack), hash).ok()?;
    // The cache tells packs apart by this, which comes from the path, and that is used again.
    data.id = u32::from_le_bytes(*data.checksum().as_bytes().first_chunk()?);
    let pack = data.with_alloc_limit_bytes(Some(3 * MAX_BLOB as usize));
    Some(Bundle { pack, index })
}

/// gitoxide maps a pack by its path. One that only the parent process could open is copied first.
fn openable(file: File) -> io::Result<File> {
    if File::open(proc_path(&file)).is_ok() {
        return Ok(file);
    }
    let copy = memory_file(b"")?;
    content::copy(&file, &copy)?;
    Ok(copy)
}

/// The objects of a repository: the host's, and beneath them those that the workload wrote.
pub struct Objects<'a> {
    pub hash: gix_hash::Kind,
    host: Vec<Store<'a>>,
    pub workload: Option<Store<'a>>,
    /// How many more bytes may be unpacked.
    budget: Cell<u64>,
    delta_bases: RefCell<StaticLinkedList<64>>,
    inflate: RefCell<gix_zlib::Inflate>,
}

impl<'a> Objects<'a> {
    pub fn new(hash: gix_hash::Kind, host: Vec<Store<'a>>, workload: Option<Store<'a>>) -> Self {
        Self {
            hash,
            host,
            workload,
            budget: Cell::new(MAX_TOTAL),
            delta_bases: RefCell::new(StaticLinkedList::new(64 << 20)),
            inflate: RefCell::default(),
        }
    }

    pub fn host_has(&self, id: ObjectId) -> bool {
        id.kind() == self.hash && self.host.iter().any(|store| store.has(id))
    }

    pub fn is_packed(&self, id: ObjectId) -> bool {
        self.host.iter().any(|store| store.has_packed(id))
    }

    /// The host's blob `id`, unless it is longer than `largest`, or cannot be read.
    pub fn short_blob(&self, id: ObjectId, largest: u64) -> Option<Vec<u8>> {
        let header = self.host.iter().find_map(|store| {
            let mut packed = store.packs.iter();
            let packed = packed.find_map(|pack| self.packed_header(pack, id));
            packed.or_else(|| Some(open_loose(store, id)?.0))
        })?;
        (header.size <= largest).then(|| self.get(id, Kind::Blob).ok())?
    }

    /// `None` if the object is missing or damaged.
    pub fn find(&self, id: ObjectId) -> Result<Option<Object>> {
        if id.kind() != self.hash {
            return Ok(None);
        } else if id.is_empty_tree() {
            // git knows this one without storing it.
            let kind = Kind::Tree;
            let data = Vec::new();
            return Ok(Some(Object { kind, data }));
        }
        let is_genuine = |object: &Object| {
            gix_object::compute_hash(self.hash, object.kind, &object.data).is_ok_and(|it| it == id)
        };
        for store in self.host.iter().chain(&self.workload) {
            for pack in &store.packs {
                if let Some(object) = self.read_packed(pack, id)?.filter(is_genuine) {
                    return Ok(Some(object));
                }
            }
            if let Some(object) = self.read_loose(store, id)?.filter(is_genuine) {
                return Ok(Some(object));
            }
        }
        Ok(None)
    }

    /// The content of an object that must be there, and be of this kind.
    pub fn get(&self, id: ObjectId, kind: Kind) -> Result<Vec<u8>> {
        let object = self.find(id)?.filter(|object| object.kind == kind);
        Ok(object.ok_or(Error::MissingObject(id))?.data)
    }

    /// Refuses the workload's objects `ids` if they are too large, going by their headers alone.
    pub fn check_sizes(&self, ids: &[ObjectId]) -> Result<()> {
        let mut budget = self.budget.get();
        for (store, &id) in (self.workload.iter()).flat_map(|it| ids.iter().map(move |id| (it, id)))
        {
            let loose = open_loose(store, id).map(|(header, _)| header);
            let packed = store
                .packs
                .iter()
                .filter_map(|it| self.packed_header(it, id));
            for header in loose.into_iter().chain(packed) {
                budget = header.charge(budget)?;
            }
        }
        Ok(())
    }

    fn read_loose(&self, store: &Store, id: ObjectId) -> Result<Option<Object>> {
        let Some((header, content)) = open_loose(store, id) else {
            return Ok(None);
        };
        self.budget.set(header.charge(self.budget.get())?);
        let mut data = Vec::new();
        let is_whole = content.take(header.size).read_to_end(&mut data).is_ok();
        let kind = header.kind;
        Ok(is_whole.then_some(Object { kind, data }))
    }

    fn read_packed(&self, pack: &Bundle, id: ObjectId) -> Result<Option<Object>> {
        let Some(header) = self.packed_header(pack, id) else {
            return Ok(None);
        };
        self.budget.set(header.charge(self.budget.get())?);
        let mut buffer = Vec::new();
        let inflate = &mut self.inflate.borrow_mut();
        let bases = &mut *self.delta_bases.borrow_mut();
        let is_whole = matches!(pack.find(&id, &mut buffer, inflate, bases), Ok(Some(_)));
        Ok(is_whole.then_some(Object {
            kind: header.kind,
            data: buffer,
        }))
    }

    fn packed_header(&self, Bundle { pack, index }: &Bundle, id: ObjectId) -> Option<Header> {
        let entry = |id: &gix_hash::oid| {
            pack.entry(index.pack_offset_at_index(index.lookup(id)?))
                .ok()
        };
        let base = |id: &gix_hash::oid| Ok(entry(id).map(ResolvedBase::InPack));
        let inflate = &mut self.inflate.borrow_mut();
        let found = pack.decode_header(entry(&id)?, inflate, &base).ok()?;
        Some(Header {
            kind: found.kind,
            size: found.object_size,
            deltas: found.num_deltas,
        })
    }
}

impl gix_object::Find for Objects<'_> {
    fn try_find<'a>(
        &self,
        id: &gix_hash::oid,
        buffer: &'a mut Vec<u8>,
    ) -> gix_error::Result<Option<gix_object::Data<'a>>> {
        let found = self.find(id.into()).map_err(io::Error::other);
        let Some(object) = found.map_err(gix_hash::io::from_std_io)? else {
            return Ok(None);
        };
        *buffer = object.data;
        Ok(Some(gix_object::Data {
            kind: object.kind,
            object_hash: self.hash,
            data: buffer,
        }))
    }
}

struct Header {
    kind: Kind,
    size: u64,
    deltas: u32,
}

impl Header {
    /// What is left of `budget` after this object.
    fn charge(&self, budget: u64) -> Result<u64> {
        let past = if self.size > MAX_BLOB {
            "an object of more than 512 MiB"
        } else if self.size > MAX_OTHER && self.kind != Kind::Blob {
            "a commit, tree or tag of more than 32 MiB"
        } else if self.deltas > MAX_DELTAS {
            "a chain of more than 4,095 deltas"
        } else if self.size > budget {
            "more than 4 GiB of objects to unpack"
        } else {
            return Ok(budget - self.size);
        };
        Err(Error::Limit(past))
    }
}

/// A loose object's header, and a reader of the rest.
fn open_loose(store: &Store, id: ObjectId) -> Option<(Header, impl Read + use<>)> {
    let mut stream = ZlibDecoder::new((store.open)(&loose_path(id))?);
    let mut start = Vec::new();
    let mut beginning = (&mut stream).take(LONGEST_HEADER);
    beginning.read_to_end(&mut start).ok()?;
    let (kind, size, length) = gix_object::decode::loose_header(&start).ok()?;
    let header = Header {
        kind,
        size,
        deltas: 0,
    };
    Some((
        header,
        io::Cursor::new(start.split_off(length)).chain(stream),
    ))
}
