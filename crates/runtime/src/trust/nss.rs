//! NSS's `cert9.db`, the only place in which Chromium looks for further roots.
//!
//! It is an SQLite file of two pages, a schema and one table. Writing those here spares the binary
//! a whole database engine. The format is at <https://www.sqlite.org/fileformat.html>.

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::certificates::{Certificate, names};

const PAGE: usize = 32768;
const FILE_HEADER: usize = 100;
/// A longer record would have to go on in another page.
const LONGEST_RECORD: usize = PAGE - 35;

/// Each column is a PKCS #11 attribute, by its number. NSS asks for all of these.
const COLUMNS: [u32; 25] = [
    CLASS,
    TOKEN,
    PRIVATE,
    LABEL,
    VALUE,
    CERTIFICATE_TYPE,
    ISSUER,
    SERIAL,
    SUBJECT,
    ID,
    MODIFIABLE,
    SERVER_AUTH,
    CLIENT_AUTH,
    CODE_SIGNING,
    EMAIL_PROTECTION,
    STEP_UP,
    SHA1_HASH,
    // An application, a key's type, and NSS's URL, email address, profile, time, revocation list and MD5 hash.
    0x10,
    0x100,
    0xce53_4351,
    0xce53_4352,
    0xce53_4353,
    0xce53_4354,
    0xce53_4358,
    0xce53_63b5,
];
const CLASS: u32 = 0;
const TOKEN: u32 = 1;
const PRIVATE: u32 = 2;
const LABEL: u32 = 3;
const VALUE: u32 = 0x11;
const CERTIFICATE_TYPE: u32 = 0x80;
const ISSUER: u32 = 0x81;
const SERIAL: u32 = 0x82;
const SUBJECT: u32 = 0x101;
const ID: u32 = 0x102;
const MODIFIABLE: u32 = 0x170;
const SERVER_AUTH: u32 = 0xce53_6358;
const CLIENT_AUTH: u32 = 0xce53_6359;
const CODE_SIGNING: u32 = 0xce53_635a;
const EMAIL_PROTECTION: u32 = 0xce53_635b;
const STEP_UP: u32 = 0xce53_6360;
const SHA1_HASH: u32 = 0xce53_63b4;

const A_CERTIFICATE: [u8; 4] = 1u32.to_be_bytes();
const A_TRUST_SETTING: [u8; 4] = 0xce53_4353u32.to_be_bytes();
const TRUSTED_TO_SIGN: [u8; 4] = 0xce53_4352u32.to_be_bytes();
const NOT_TRUSTED_AS_SUCH: [u8; 4] = 0xce53_4353u32.to_be_bytes();

enum Field<'a> {
    Null,
    Number(u8),
    Text(&'a str),
    Bytes(&'a [u8]),
}

/// A database that trusts `roots` for servers, as many of them as fit.
pub(super) fn database(roots: &[Certificate]) -> Vec<u8> {
    let columns: String = COLUMNS
        .iter()
        .map(|number| format!(", a{number:x}"))
        .collect();
    let statement = format!("CREATE TABLE nssPublic (id{columns})");
    let name = || Field::Text("nssPublic");
    let schema = record(&[
        Field::Text("table"),
        name(),
        name(),
        Field::Number(2),
        Field::Text(&statement),
    ]);

    let rows = (0..60)
        .zip(roots)
        .filter_map(|(index, root)| rows(2 * index + 1, root));
    let mut file = leaf_page(FILE_HEADER, [schema]);
    file.extend(leaf_page(0, rows.flatten()));

    file[..16].copy_from_slice(b"SQLite format 3\0");
    file[16..18].copy_from_slice(&(PAGE as u16).to_be_bytes());
    // The versions for writing and reading, no reserved bytes, and the three fixed fractions.
    file[18..24].copy_from_slice(&[1, 1, 0, 64, 32, 32]);
    // The schema's format is 4, and its text is UTF-8.
    (file[47], file[59]) = (4, 1);
    file
}

/// The certificate as the object `id`, and its trust as the next.
fn rows(id: u8, certificate: &[u8]) -> Option<[Vec<u8>; 2]> {
    let names = names(certificate)?;
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, certificate);
    let label = format!("agentrt root {id}");
    let common: [(u32, &[u8]); 6] = [
        (TOKEN, &[1]),
        (PRIVATE, &[0]),
        (MODIFIABLE, &[1]),
        (LABEL, label.as_bytes()),
        (ISSUER, names.issuer),
        (SERIAL, names.serial),
    ];
    let row = |id, own: &[(u32, &[u8])]| {
        let field = |column: &u32| {
            let given = own
                .iter()
                .chain(&common)
                .find(|(attribute, _)| attribute == column);
            given.map_or(Field::Null, |(_, value)| Field::Bytes(value))
        };
        record(
            &[Field::Number(id)]
                .into_iter()
                .chain(COLUMNS.iter().map(field))
                .collect::<Vec<_>>(),
        )
    };
    let object: [(u32, &[u8]); 5] = [
        (CLASS, &A_CERTIFICATE),
        (CERTIFICATE_TYPE, &[0; 4]),
        (VALUE, certificate),
        (SUBJECT, names.subject),
        (ID, hash.as_ref()),
    ];
    let trust: [(u32, &[u8]); 7] = [
        (CLASS, &A_TRUST_SETTING),
        (SHA1_HASH, hash.as_ref()),
        (SERVER_AUTH, &TRUSTED_TO_SIGN),
        (CLIENT_AUTH, &NOT_TRUSTED_AS_SUCH),
        (CODE_SIGNING, &NOT_TRUSTED_AS_SUCH),
        (EMAIL_PROTECTION, &NOT_TRUSTED_AS_SUCH),
        (STEP_UP, &[0]),
    ];
    Some([row(id, &object), row(id + 1, &trust)])
}

/// The types of the fields, then their values.
fn record(fields: &[Field<'_>]) -> Vec<u8> {
    let mut types = Vec::new();
    let mut values = Vec::new();
    for field in fields {
        let (kind, bytes) = match field {
            Field::Null => (0, &[][..]),
            Field::Number(number) => (1, std::slice::from_ref(number)),
            Field::Text(text) => (13 + 2 * text.len(), text.as_bytes()),
            Field::Bytes(bytes) => (12 + 2 * bytes.len(), *bytes),
        };
        types.extend(varint(kind));
        values.extend(bytes);
    }
    // The length counts its own byte. With so few columns, it needs no second.
    [varint(types.len() + 1), types, values].concat()
}

/// A table's only page, with its header at `start`. Records that do not fit are left out.
fn leaf_page(start: usize, records: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    const TABLE_LEAF: u8 = 13;
    let mut page = vec![0; PAGE];
    let mut content = PAGE;
    let mut cells = 0;
    for record in records.into_iter().filter(|it| it.len() <= LONGEST_RECORD) {
        let cell = [varint(record.len()), varint(cells + 1), record].concat();
        let pointer = start + 8 + 2 * cells;
        if pointer + 2 + cell.len() > content {
            break;
        }
        content -= cell.len();
        page[content..][..cell.len()].copy_from_slice(&cell);
        page[pointer..][..2].copy_from_slice(&(content as u16).to_be_bytes());
        cells += 1;
    }
    page[start] = TABLE_LEAF;
    page[start + 3..][..2].copy_from_slice(&(cells as u16).to_be_bytes());
    page[start + 5..][..2].copy_from_slice(&(content as u16).to_be_bytes());
    page
}

/// Seven bits a byte, the highest first.
fn varint(mut number: usize) -> Vec<u8> {
    let mut bytes = vec![number as u8 & 0x7f];
    while number >= 0x80 {
        number >>= 7;
        bytes.insert(0, number as u8 | 0x80);
    }
    bytes
}
