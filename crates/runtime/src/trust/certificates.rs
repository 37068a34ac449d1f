//! Finds X.509 certificates in files of any format, and nothing else that those may hold.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use memchr::memmem;

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";
const SEQUENCE: u8 = 0x30;
const INTEGER: u8 = 2;
const BIT_STRING: u8 = 3;
const VERSION: u8 = 0xa0;

/// In DER.
pub(super) type Certificate = Vec<u8>;

/// The fields by which a certificate is looked up, each with its tag and length.
pub(super) struct Names<'a> {
    pub serial: &'a [u8],
    pub issuer: &'a [u8],
    pub subject: &'a [u8],
}

/// Java's stores and NSS's database keep them in plain DER, among other bytes.
pub(super) fn find(file: &[u8]) -> Vec<Certificate> {
    if let Ok(text) = str::from_utf8(file) {
        return in_pem(text);
    }
    let mut found = in_pem(&String::from_utf8_lossy(file));
    let mut rest = file;
    while !rest.is_empty() {
        match element(rest, SEQUENCE).filter(|it| names(it.whole).is_some()) {
            Some(certificate) => {
                found.push(certificate.whole.into());
                rest = certificate.rest;
            }
            None => rest = &rest[1..],
        }
    }
    found
}

/// Each start reads a bundle of some 150, so this and [`to_pem`] avoid work for each character and each line.
fn in_pem(text: &str) -> Vec<Certificate> {
    let end = memmem::Finder::new(END);
    let mut starts = memmem::find_iter(text.as_bytes(), BEGIN).peekable();
    let mut found = Vec::new();
    while let Some(start) = starts.next() {
        let block = &text[start + BEGIN.len()..starts.peek().copied().unwrap_or(text.len())];
        let Some(length) = end.find(block.as_bytes()) else {
            continue;
        };
        let der = BASE64.decode(without_gaps(&block.as_bytes()[..length]));
        found.extend(der.ok().filter(|der| names(der).is_some()));
    }
    found
}

fn without_gaps(text: &[u8]) -> Vec<u8> {
    let mut joined = Vec::with_capacity(text.len());
    let mut start = 0;
    for gap in memchr::memchr3_iter(b'\n', b'\r', b' ', text).chain([text.len()]) {
        joined.extend_from_slice(text[start..gap].trim_ascii());
        start = gap;
    }
    joined
}

pub(super) fn to_pem(certificates: &[Certificate]) -> String {
    const LINE: usize = 64;
    let mut pem = String::with_capacity(certificates.iter().map(|it| it.len() * 3 / 2).sum());
    for certificate in certificates {
        pem.extend([BEGIN, "\n"]);
        let base64 = BASE64.encode(certificate);
        for start in (0..base64.len()).step_by(LINE) {
            pem.extend([&base64[start..base64.len().min(start + LINE)], "\n"]);
        }
        pem.extend([END, "\n"]);
    }
    pem
}

/// `None` if this has not the shape of a certificate.
pub(super) fn names(certificate: &[u8]) -> Option<Names<'_>> {
    let signed = element(element(certificate, SEQUENCE)?.content, SEQUENCE)?;
    let signature = element(element(signed.rest, SEQUENCE)?.rest, BIT_STRING)?;
    let fields = element(signed.content, VERSION).map_or(signed.content, |version| version.rest);
    let serial = element(fields, INTEGER)?;
    let algorithm = element(serial.rest, SEQUENCE)?;
    let issuer = element(algorithm.rest, SEQUENCE)?;
    let validity = element(issuer.rest, SEQUENCE)?;
    let subject = element(validity.rest, SEQUENCE)?;
    signature.rest.is_empty().then_some(Names {
        serial: serial.whole,
        issuer: issuer.whole,
        subject: subject.whole,
    })
}

struct Element<'a> {
    whole: &'a [u8],
    content: &'a [u8],
    rest: &'a [u8],
}

/// The element at the start of `der`, if it has this `tag`.
fn element(der: &[u8], tag: u8) -> Option<Element<'_>> {
    let (header, length) = match *der.strip_prefix(&[tag])? {
        [short @ 0..=0x7f, ..] => (2, usize::from(short)),
        [0x81, length, ..] => (3, usize::from(length)),
        [0x82, high, low, ..] => (4, usize::from(u16::from_be_bytes([high, low]))),
        _ => return None,
    };
    let (whole, rest) = der.split_at_checked(header + length)?;
    Some(Element {
        whole,
        content: &whole[header..],
        rest,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_or_changed_byte_of_a_certificate_panics() {
        let made = rcgen::generate_simple_self_signed(["root.test".into()]).unwrap();
        let der = made.cert.der();
        for at in 0..der.len() {
            assert!(find(&der[..at]).is_empty());
            let mut changed = der.to_vec();
            changed[at] ^= 0x81;
            assert_eq!(super::super::nss::database(&find(&changed)).len(), 65536);
        }
    }

    #[test]
    fn certificates_are_found_past_damage_and_keys_are_not() {
        let made = rcgen::generate_simple_self_signed(["root.test".into()]).unwrap();
        let der = made.cert.der().to_vec();
        let key = made.signing_key.serialize_pem();
        let pem = format!(
            "\u{feff}{BEGIN}\n!!\n{key}{}",
            made.cert.pem().replace('\n', "\r\n")
        );
        let store = super::super::java::key_store(std::slice::from_ref(&der));
        let database = super::super::nss::database(std::slice::from_ref(&der));
        for file in [
            pem.into(),
            to_pem(std::slice::from_ref(&der)).into(),
            der.clone(),
            store,
            database,
        ] {
            assert_eq!(find(&file), std::slice::from_ref(&der));
        }
        assert!(find(&made.signing_key.serialize_der()).is_empty());
    }
}
