//! Files as people write and save them.

use std::time::Duration;

use agentrt_policy::{parse_duration, parse_size};

use crate::{Config, load};

#[test]
fn errors_name_file_line_and_cure() {
    for (text, line, cure) in [
        ("[network]\n\nalow = []", 3, "did you mean `allow`?"),
        ("[Netwrok]", 1, "did you mean `network`?"),
        ("allow = []", 1, "belongs under [network]"),
        ("[limits]\nextends = 'a'", 2, "belongs at the top"),
        (
            "[network]\nallow = [\n'a.test',\n'https://b.test/',\n]",
            4,
            "write \"b.test\"",
        ),
        ("[network]\nallow = 'a.test'", 2, "square brackets"),
        ("[network]\nallow = ['@githb']", 2, "did you mean `github`?"),
        ("[network]\nallow = [a.test]", 2, "not TOML"),
        ("[network]\nallow = [\u{201c}a.test\u{201d}]", 2, "curly"),
        ("[network]\nports = [70000]", 2, "1 to 65535"),
        (
            "[network]\nupstream_proxy = 'socks5://me:hunter2@p:1'",
            2,
            "http://HOST:PORT",
        ),
        ("[network.http]\nhost = 'a'", 1, "[[network.http]]"),
        ("[[network.http]]\nhost = 'a'", 1, "give both"),
        (
            "[[network.http]]\nhost = 'a'\nallow = ['GTE /']",
            3,
            "did you mean `get`?",
        ),
        (
            "[[secrets]]\nenv = 'A=hunter2'",
            2,
            "only a variable's name",
        ),
        (
            "[[secrets]]\nenv = 'A'\nhost = ['a']",
            3,
            "did you mean `hosts`?",
        ),
        ("[limits]\ntimeout = 'never'", 2, "1h30m"),
        ("[limits]\ntimeout = '0s'", 2, "more than zero"),
        ("[limits]\ntimeout = 90", 2, "90s"),
        ("[limits]\nmemory = '4'", 2, "4GiB"),
        ("[limits]\npids = -1", 2, "above zero"),
        ("[process]\nuser = '0:0'", 2, "UID:GID"),
        ("[process]\nuser = '4294967295:1'", 2, "UID:GID"),
        ("[filesystem]\nwritable = ['~/x']", 2, "$HOME"),
        ("[filesystem]\nwritable = ['/tmp/..']", 2, "no `..`"),
        ("[filesystem]\nwrite_through = ['out']", 2, "in full"),
        ("[filesystem]\nhide = ['/a']", 2, "last parts"),
        ("[hooks]\non_exit = 'logger -t x'", 2, "full path"),
        ("\nextends = 'strcit'", 2, "did you mean `strict`?"),
        ("extends = '../x'", 1, "name alone"),
        ("new_key = 1\nversion = 2", 2, "upgrade agentrt"),
        ("overrides = ['Not Found']", 1, "\"Not-Found\""),
    ] {
        let message = load(text).unwrap_err();
        assert!(
            message.contains(&format!("/p.toml:{line}:")) && message.contains(cure),
            "{text}: {message}"
        );
        assert!(
            !message.contains("hunter2") && !message.contains('\n'),
            "{message}"
        );
    }
}

#[test]
fn files_as_people_save_them_give_the_clean_result() {
    let clean = load("extends = 'coding'\n[limits]\npids = 9\ntimeout = '90m'\n[network]\nallow = ['xn--bcher-kva.test', '*.a.test', '@openai']").unwrap();
    let messy = "\u{feff}extends = 'Coding'\r\n[limits]\r\npids = '9'\r\n\ttimeout = ' 1H 30M' \r\n[network]\r\nallow = [' B\u{dc}cher.Test. ', '*.A.test.', '@OpenAI',]\r\n";
    let config = Config::new(&[]);
    let utf16: Vec<u8> = messy.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        messy.into(),
        messy.replace('\n', "").into(),
        utf16,
        [messy.as_bytes(), b"# caf\xe9"].concat(),
    ] {
        config.write("p", bytes);
        assert_eq!(config.load("p").as_ref(), Ok(&clean));
    }
    config.write("p", b"filesystem.hide = ['caf\xe9']");
    assert!(config.load("p").unwrap_err().contains("UTF-8"));
}

#[test]
fn quantities_read_exactly_or_not_at_all() {
    assert_eq!(parse_duration("1.5h"), Ok(Duration::from_secs(5400)));
    assert_eq!(
        ["4GiB", "4g", "4 Gi", "4GB"].map(|text| parse_size(text).unwrap()),
        [4 << 30, 4 << 30, 4 << 30, 4_000_000_000]
    );
    for text in [
        "",
        "h",
        "-1h",
        "30m1h",
        "1h30",
        "1.000s",
        "1,5h",
        "366d",
        "99999999999999999999s",
    ] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
    for text in ["", "0B", "4 GiB each", "1.024MB", "9999999999TiB"] {
        assert!(parse_size(text).is_err(), "{text}");
    }
}
