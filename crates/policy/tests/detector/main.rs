//! The detector's error rates on two model-labelled sets, and the cases that it must get right.
//!
//! Both sets were written before the detector. It was tuned on one, and never on the other.

use agentrt_policy::Profile;
use agentrt_policy::credential::{Detector, Screened, is_credential, without_credentials};
use agentrt_policy::hide::{Hide, Ruling};
use proptest::prelude::*;
use serde::Deserialize;

#[derive(Deserialize)]
struct Set {
    variables: Vec<Variable>,
    files: Vec<File>,
}

#[derive(Deserialize)]
struct Variable {
    secret: bool,
    name: String,
    value: String,
}

#[derive(Deserialize)]
struct File {
    secret: bool,
    path: String,
    text: String,
}

/// Replaces markers such as `<hex:40>` with seeded random characters.
fn expand(text: &str, random: &mut fastrand::Rng) -> String {
    const ALL: &str = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    let text = text.replace("<uuid>", "<hex:8>-<hex:4>-<hex:4>-<hex:4>-<hex:12>");
    let mut pieces = text.split('<');
    let mut expanded = pieces.next().unwrap().to_owned();
    for piece in pieces {
        let marker = piece.split_once('>').and_then(|(marker, rest)| {
            let (kind, length) = marker.split_once(':')?;
            let alphabet = match kind {
                "alnum" => ALL.into(),
                "digits" => ALL[..10].into(),
                "hex" => ALL[..16].into(),
                "lower" => ALL[..36].into(),
                "upper" => ALL[..36].to_uppercase(),
                "base64" => format!("{ALL}+/"),
                "base64url" => format!("{ALL}-_"),
                _ => return None,
            };
            Some((alphabet.into_bytes(), length.parse().ok()?, rest))
        });
        match marker {
            Some((alphabet, length, rest)) => {
                expanded
                    .extend((0..length).map(|_: usize| *random.choice(&alphabet).unwrap() as char));
                expanded += rest;
            }
            None => expanded += &format!("<{piece}"),
        }
    }
    expanded
}

/// The credentials that pass, and the harmless cases that do not, under the default profile.
fn errors(set: &str) -> [Vec<String>; 2] {
    let set: Set = toml::from_str(set).unwrap();
    let hide = Hide::new(&Profile::builtin("default").unwrap().filesystem.hide);
    let mut random = fastrand::Rng::with_seed(1);
    let mut errors = [Vec::new(), Vec::new()];
    for Variable {
        secret,
        name,
        value,
    } in set.variables
    {
        if is_credential(&name, &expand(&value, &mut random)) != secret {
            errors[usize::from(!secret)].push(format!("{name}={value}"));
        }
    }
    for File { secret, path, text } in set.files {
        let name = path.rsplit('/').next().unwrap().as_bytes();
        let screened = Detector::default().screen(name, expand(&text, &mut random).as_bytes(), b"");
        let is_withheld = screened != Screened::Whole
            || hide.rule_from_the_top(path.as_ref()) != Ruling::Unmatched;
        if is_withheld != secret {
            errors[usize::from(!secret)].push(format!("{path}\n{text}"));
        }
    }
    errors
}

/// docs/credentials.md states these figures.
#[test]
fn the_error_rates_are_the_manuals() {
    let tuning = errors(include_str!("tuning.toml"));
    assert_eq!(
        tuning.each_ref().map(Vec::len),
        [3, 8],
        "{}",
        tuning.concat().join("\n")
    );
    let held_out = errors(include_str!("held-out.toml"));
    assert_eq!(held_out.map(|errors| errors.len()), [4, 4]);
}

#[test]
fn a_name_that_merely_mentions_a_token_stays() {
    for variable in [
        "AUTH_ENABLED=false",
        "JWT_ALGORITHM=HS256",
        "TOKEN_LIMIT=4096",
        "TIKTOKEN_CACHE_DIR=/x",
        "FAIL_TO_PASS=test_a",
        "POSTGRES_HOST_AUTH_METHOD=trust",
        "POSTGRES_PASSWORD_FILE=/run/x",
        "CACHE_KEY=v1",
        "PWD=/work",
        "REGISTRY=https://example.test:8443/@scope/name",
    ] {
        let (name, value) = variable.split_once('=').unwrap();
        assert!(!is_credential(name, value), "{variable}");
    }
}

#[test]
fn a_credential_is_found_wherever_it_stands() {
    let mut random = fastrand::Rng::with_seed(2);
    for variable in [
        "AUTHORIZATION=Bearer ghp_<alnum:36>",
        "POOL=sk-<alnum:48>,sk-<alnum:48>",
        r#"SETTINGS={"user":"me","token":"<alnum:20>"}"#,
        "DB=jdbc:postgresql://db/app?user=me&password=hunter2",
        "STORAGE=AccountName=me;AccountKey=<base64:86>==;EndpointSuffix=example.test",
        "DATABASE_URL=postgres://me:hun/ter2@db/app",
        "SSHPASS=hunter",
        "DB_PW=hunter",
        "NOTIFY=https://hooks.slack.com/services/T<upper:8>/B<upper:8>/<alnum:24>",
    ] {
        let (name, value) = variable.split_once('=').unwrap();
        assert!(
            is_credential(name, &expand(value, &mut random)),
            "{variable}"
        );
    }
}

#[test]
fn redaction_keeps_the_other_settings_and_lends_what_is_bound() {
    let detector = Detector::new([("bound-value-1", "agentrt-placeholder-1")]);
    for (name, text, shown) in [
        (
            "config",
            "url = https://me:hunter2@host/r\n",
            "url = https://host/r\n",
        ),
        (
            "config",
            "url = https://me:bound-value-1@host/r",
            "url = https://me:agentrt-placeholder-1@host/r",
        ),
        (
            "config",
            "extraheader = AUTHORIZATION: basic bWU6aHVudGVyMg==\r\n",
            "extraheader = AUTHORIZATION: \r\n",
        ),
        // The pair is `x:bound-value-1`.
        (
            "config",
            "extraheader = AUTHORIZATION: basic eDpib3VuZC12YWx1ZS0x",
            "extraheader = AUTHORIZATION: basic eDphZ2VudHJ0LXBsYWNlaG9sZGVyLTE=",
        ),
        (
            ".npmrc",
            "fund=false\n//host/:_authToken=hunter2\n",
            "fund=false\n//host/:_authToken=\n",
        ),
        (
            ".mcp.json",
            r#"{"env": {"API_KEY": "hunter2", "N": "1"}}"#,
            r#"{"env": {"API_KEY": "", "N": "1"}}"#,
        ),
    ] {
        let screened = detector.screen(name.as_bytes(), text.as_bytes(), b"");
        assert_eq!(screened, Screened::Redacted(shown.into()), "{text}");
    }
    assert_eq!(
        without_credentials("url.https://x:hunter2@host/.insteadOf"),
        "url.https://host/.insteadOf"
    );
}

#[test]
fn the_whole_of_a_value_is_cut_out_in_each_notation() {
    let mut random = fastrand::Rng::with_seed(3);
    let screen =
        |name: &str, text: &str| Detector::default().screen(name.as_bytes(), text.as_bytes(), b"");
    // What stands between « and » must go, and nothing else.
    for (name, marked) in [
        ("a.json", r#"{"password": "«hun\"ter2»", "n": "1"}"#),
        ("a.json", "{\"password\":\n  \"«hunter2»\"}"),
        (
            "a.json",
            r#"{"api_keys": ["«<alnum:24>»", "«<alnum:24>»"]}"#,
        ),
        (
            "a.json",
            r#"{"args": ["--api-key", "«hunter2»", "--token", "-v"]}"#,
        ),
        ("a.yml", "password: '«hun''ter2»'\nuser: me"),
        ("a.yml", "password: «correct horse staple» # old\nuser: me"),
        ("a.yml", "password: &pw «hunter2»\nuser: me"),
        (
            "a.yml",
            "db:\n  password: |-\n    «hunter2\n    more»\n  user: me",
        ),
        (
            "a.toml",
            "password = \"\"\"\n«hunter2»\n\"\"\"\nuser = 'me'",
        ),
        ("a.xml", "<password><![CDATA[«hunter2»]]></password>"),
        ("a.csv", "ID,Secret\n«AKIA<upper:16>»,«<base64:40>»\n"),
        ("a.sh", "API_TOKEN=«hunter2» ./deploy"),
        ("settings.py", "API_KEY: str = '«hunter2»'"),
        ("config.ts", "export const apiKey: string = '«hunter2»';"),
        ("settings.py", "k = os.getenv('API_KEY', '«hunter2»')"),
        ("a.yml", "POSTGRES_PASSWORD: ${PW:-«hunter2»}\nuser: me"),
        (
            "auth.json",
            r#"{"github-oauth": {"github.com": "«<alnum:24>»"}}"#,
        ),
        ("a.sh", "sshpass -p '«hunter2»' ssh -p 22 host"),
        ("a.sh", "docker login -u me -p «hunter2» registry.test"),
        ("a.plist", "<key>API_KEY</key>\n<string>«hunter2»</string>"),
        ("a.fish", "set -gx DB_PASSWORD «hunter2»"),
        ("a.mk", "API_TOKEN ?= «hunter2»"),
        ("redis.conf", "port 6379\nrequirepass «hunter2»\n"),
        (
            "cookies.txt",
            "# Netscape HTTP Cookie File\r\n#HttpOnly_.a.test\tTRUE\t/\tTRUE\t0\tsid\t«<hex:32>»\r\na.test\tFALSE\t/\tFALSE\t0\tlang\ten\r\n",
        ),
        (
            "a.yaml",
            "data:\n  db: «aHVudGVyMg==» # old\n  file: |\n    «hunter2»\nkind: Secret\nmetadata:\n  name: db\n---\nkind: ConfigMap\ndata:\n  a: b",
        ),
        (
            "a.yaml",
            "items:\n- kind: ConfigMap\n  data:\n    a: b\n- kind: Secret\n  stringData:\n    a: '«hunter»'\n    type: git\n    c: ${C}\nkind: List",
        ),
        (
            "a.json",
            "{\n  \"data\": {\n    \"db\": \"«aHVudGVyMg==»\"\n  },\n  \"kind\": \"Secret\",\n  \"type\": \"Opaque\"\n}",
        ),
        (
            "a.yaml",
            r#"applied: {"data":{«"db":"aHVudGVyMg=="»},"kind":"Secret"}"#,
        ),
        ("a.yaml", "kind: Secret\ndata: {«db: aHVudGVyMg==»}"),
        (
            "state.json",
            r#"{"cookies":[{"name":"sid","value":"«<alnum:16>»","httpOnly":true},{"name":"a","value":"en"}]}"#,
        ),
        (
            "cookies.txt",
            "a.test\ttrue\t/\tfalse\t0\tsid\t«<hex:32>»\r",
        ),
        ("a.yaml", "kind: Secret\rdata:\r  db: «aHVudGVyMg==»\r"),
        ("config", "BUNDLE_GEMS__EXAMPLE__COM: \"«me:hunter2»\""),
    ] {
        let marked = expand(marked, &mut random);
        let text = marked.replace(['«', '»'], "");
        let shown: String = marked.split(['«', '»']).step_by(2).collect();
        assert_eq!(
            screen(name, &text),
            Screened::Redacted(shown.into()),
            "{text}"
        );
    }
    let number = screen("a.json", r#"{"password": 123456}"#);
    assert_eq!(number, Screened::Redacted(br#"{"password": 0}"#.into()));
    assert_eq!(screen(".vault_pass", "hunter2\n"), Screened::Nothing);
    assert_eq!(screen("token.txt", "hunter2\n"), Screened::Nothing);
    for (name, harmless) in [
        ("package.json", r#"{"generate-password": "^1.7.1"}"#),
        ("theme.json", r#"{"token": "color.blue.500"}"#),
        ("en.yml", "api_key: 'API key'"),
        (
            "a.yaml",
            "kind: Secret\ndata:\n  {{- range $k, $v := .Values.secrets }}\n  {{ $k }}: {{ $v }}\n  {{- end }}",
        ),
        ("a.yaml", "kind: Secret\ndata:\n  db: Y2hhbmdlbWU="),
        (
            "a.yaml",
            "kind: ConfigMap\ndata:\n  a: b\nowner:\n  kind: Secret",
        ),
        ("a.sh", "sshpass -e ssh -p 2222 host"),
    ] {
        assert_eq!(screen(name, harmless), Screened::Whole, "{harmless}");
    }
    assert_eq!(screen("version.txt", "hunter2\n"), Screened::Whole);
}

#[test]
fn a_file_as_windows_saves_it_is_judged_the_same() {
    let utf16 = |text: &str| {
        let units = format!("\u{feff}{text}\r\n");
        Vec::from_iter(units.encode_utf16().flat_map(u16::to_le_bytes))
    };
    let screen = |bytes: &[u8]| Detector::default().screen(b".npmrc", bytes, b"");
    assert_eq!(screen(&utf16("_authToken=hunter2")), Screened::Nothing);
    assert_eq!(screen(&utf16("fund=false")), Screened::Whole);
    assert_ne!(
        screen(b"\xef\xbb\xbf_authToken=hunter2\r\n# caf\xe9"),
        Screened::Whole
    );
}

proptest! {
    #[test]
    fn no_text_panics(
        pieces in prop::collection::vec(prop::sample::select(&[
            "://", "@", ":", "=", "\"", "'", "<", ">", " ", "\n", "/", "?", ",", "é", "password", "key", "value",
            "-----BEGIN ", "PRIVATE KEY", "-----END ", "@tcp(", "basic ", "LS0tLS1CRUdJTi", "ghp_", "a1B2c3D4e5", "--",
            "[", "|", "&", "\\", "><![CDATA[", "kind: Secret", "data:", "- ", "\tTRUE\t", "\t", "\"kind\":\"Secret\"",
            "\"data\":{", "}", "{", "\"httpOnly\":", "\"value\":",
        ][..]), 0..24),
    ) {
        let text = pieces.concat();
        prop_assert!(without_credentials(&text).len() <= text.len());
    }
}

#[test]
fn a_databases_own_forms_of_password_are_found() {
    for value in [
        "mysqldump -u root -pTr0ub4dor app",
        "mariadb-dump -h db -p'two words' app",
        "CREATE USER app WITH PASSWORD 'Tr0ub4dor'",
        "CREATE USER 'app'@'%' IDENTIFIED BY 'Tr0ub4dor'",
        "scott/Tr0ub4dor@db:1521/orders",
        "jdbc:oracle:thin:scott/Tr0ub4dor@//db:1521/orders",
    ] {
        assert!(is_credential("SETUP", value), "{value}");
    }
    for value in [
        "mysql -u root -p app",
        "mysql -u root -p$MYSQL_PASSWORD",
        "docker run --name mysql -p3306:3306 mysql:8",
        "CREATE USER app WITH PASSWORD '${PASSWORD}'",
        "actions/checkout@v4",
        "library/debian@sha256:1234abcd",
        "ssh://git@code.test:2222/app",
    ] {
        assert!(!is_credential("SETUP", value), "{value}");
    }
}

#[test]
fn a_version_and_a_manuals_example_stay() {
    let is_whole = |name: &str, text: &str| {
        Detector::default().screen(name.as_bytes(), text.as_bytes(), b"") == Screened::Whole
    };
    assert!(is_whole(
        "package.json",
        r#"{"dependencies":{"secret":"1.2.3-beta.1"}}"#
    ));
    assert!(is_whole("debconf.conf", "#BindPasswd: secret\n"));
    assert!(!is_whole("debconf.conf", "BindPasswd: secret\n"));
    assert!(!is_whole("debconf.conf", "#BindPasswd: Tr0ub4dor\n"));
}

#[test]
fn the_systems_settings_and_a_users_programs_stay_whole() {
    let screen =
        |name: &str, text: &str| Detector::default().screen(name.as_bytes(), text.as_bytes(), b"");
    for (name, text) in [
        ("services", "kpasswd\t\t464/tcp\n"),
        (
            "openssl.cnf",
            "private_key = $dir/private/cakey.pem\nsecret = $insta::secret\n",
        ),
        ("c_rehash", "#!/usr/bin/env perl\n$pwd=Cwd::getcwd();\n"),
        (
            "deploy",
            "#!/usr/bin/python3\npassword = getpass()\ntoken = args.token\n",
        ),
    ] {
        assert_eq!(screen(name, text), Screened::Whole, "{name}");
    }
    for (name, text) in [
        ("deploy", "#!/usr/bin/python3\npassword = 'hunter2!x'\n"),
        ("deploy", "#!/bin/bash\nDB_PASSWORD=hunter2x\n"),
        ("app.conf", "password = $ecret2x\n"),
    ] {
        assert_ne!(screen(name, text), Screened::Whole, "{text}");
    }
}
