//! Bounding what an index can cost, before gitoxide decodes it (gitformat-index(5)).
//!
//! gitoxide spells out version 4's shared prefixes without a limit, and recurses into the cache of
//! trees. A small hostile file could so take all memory or overflow the stack, at a container's start.

use std::borrow::Cow;

/// Bounds the file, and also its paths once they are spelt out.
pub const MAX_BYTES: usize = 256 << 20;
const MAX_TREE_DEPTH: usize = 256;
const STAT_BYTES: usize = 40;
const EXTENDED_FLAGS: u16 = 0x4000;
const NAME_LENGTH: u16 = 0x0fff;

/// `bytes` without the optional extensions that are not needed here, unless it is no index with this
/// kind of hash, or is too costly.
pub fn bounded(bytes: &[u8], hash: gix_hash::Kind) -> Option<Cow<'_, [u8]>> {
    let hash_length = hash.len_in_bytes();
    let (body, checksum) = bytes.split_at_checked(bytes.len().checked_sub(hash_length)?)?;
    let mut rest = body;
    skip_entries(&mut rest, hash_length)?;
    let mut kept = vec![&body[..body.len() - rest.len()]];
    let mut is_whole = true;
    while !rest.is_empty() {
        let whole = rest;
        let signature = take(&mut rest, 4)?;
        let length = number(&mut rest)?;
        let content = take(&mut rest, length as usize)?;
        // An extension that starts with a capital may be dropped.
        let is_required = !signature[0].is_ascii_uppercase();
        if is_required || signature == b"TREE" && is_shallow(content, hash_length) == Some(true) {
            kept.push(&whole[..whole.len() - rest.len()]);
        } else {
            is_whole = false;
        }
    }
    kept.push(checksum);
    Some(if is_whole {
        bytes.into()
    } else {
        kept.concat().into()
    })
}

fn skip_entries(rest: &mut &[u8], hash_length: usize) -> Option<()> {
    take(rest, 4).filter(|magic| *magic == b"DIRC")?;
    let shares_prefixes = number(rest)? == 4;
    let mut path_length = 0usize;
    let mut total = 0;
    for _ in 0..number(rest)? {
        let start = rest.len();
        take(rest, STAT_BYTES + hash_length)?;
        let flags = u16::from_be_bytes(take(rest, 2)?.try_into().ok()?);
        if flags & EXTENDED_FLAGS != 0 {
            take(rest, 2)?;
        }
        path_length = match shares_prefixes {
            true => path_length.checked_sub(varint(rest)?)?,
            false => 0,
        };
        let own_length = memchr::memchr(0, rest)?;
        take(rest, own_length)?;
        path_length += own_length;
        let padding = 8 - (start - rest.len()) % 8;
        take(rest, if shares_prefixes { 1 } else { padding })?;

        total += path_length;
        let stated = flags & NAME_LENGTH;
        if stated == NAME_LENGTH || usize::from(stated) != path_length || total > MAX_BYTES {
            return None;
        }
    }
    Some(())
}

/// Each cached tree is a name, a count of entries, a count of subtrees and, if it is valid, a hash.
fn is_shallow(mut rest: &[u8], hash_length: usize) -> Option<bool> {
    let mut unread = vec![1usize];
    while let Some(siblings) = unread.pop() {
        if siblings == 0 {
            continue;
        }
        until(&mut rest, 0)?;
        let is_valid = !until(&mut rest, b' ')?.starts_with(b"-");
        let subtrees = str::from_utf8(until(&mut rest, b'\n')?)
            .ok()?
            .parse()
            .ok()?;
        take(&mut rest, if is_valid { hash_length } else { 0 })?;
        unread.extend([siblings - 1, subtrees]);
        if unread.len() > MAX_TREE_DEPTH {
            return Some(false);
        }
    }
    Some(rest.is_empty())
}

fn take<'a>(rest: &mut &'a [u8], length: usize) -> Option<&'a [u8]> {
    rest.split_off(..length)
}

fn until<'a>(rest: &mut &'a [u8], end: u8) -> Option<&'a [u8]> {
    let length = rest.iter().position(|&byte| byte == end)?;
    Some(&take(rest, length + 1)?[..length])
}

fn number(rest: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(take(rest, 4)?.try_into().ok()?))
}

/// git's offset encoding, in which each further byte also adds one.
fn varint(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *rest.split_off_first()?;
        value = value.checked_add((byte & 0x7f).into())?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}
