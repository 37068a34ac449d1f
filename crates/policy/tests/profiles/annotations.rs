//! What a container's annotations may change.

use std::time::Duration;

use crate::{Config, allowed};

#[test]
fn annotations_add_after_flags() {
    let annotations = [
        ("profile", "coding"),
        ("allow", "a.test, b.test:22,"),
        ("ports", "80,81"),
        ("timeout", "9h"),
    ];
    let profile = Config::new(&[])
        .annotated("default", true, &annotations)
        .unwrap();
    assert_eq!(allowed(&profile), ["flag.test", "a.test", "b.test:22"]);
    assert_eq!(profile.network.ports, [80, 81]);
    assert!(profile.process.ptrace && profile.limits.timeout == Duration::from_secs(9 * 3600));
}

#[test]
fn annotations_widen_only_where_allowed() {
    let config = Config::new(&[]);
    for widening in [
        ("profile", "coding"),
        ("allow", "a.test"),
        ("ports", "80"),
        ("timeout", "11m"),
    ] {
        assert!(config.annotated("default", true, &[widening]).is_ok());
        assert!(
            config
                .annotated("kubernetes", true, &[widening])
                .unwrap_err()
                .contains("`overrides`")
        );
        assert!(
            config
                .annotated("default", false, &[widening])
                .unwrap_err()
                .contains("--runtime-flag")
        );
    }
    let shorter = config
        .annotated("kubernetes", false, &[("timeout", "1s")])
        .unwrap();
    assert_eq!(shorter.limits.timeout, Duration::from_secs(1));
}

#[test]
fn an_annotation_is_known_and_names_no_path() {
    let config = Config::new(&[("p", "")]);
    let path = config.0.path().join("profiles/p.toml");
    assert!(
        config
            .annotated("default", true, &[("profile", "p")])
            .is_ok()
    );
    for name in [path.to_str().unwrap(), "../profiles/p", "p.toml"] {
        assert!(
            config
                .annotated("default", true, &[("profile", name)])
                .unwrap_err()
                .contains("name alone")
        );
    }
    assert!(
        config
            .annotated("default", true, &[("alow", "a")])
            .unwrap_err()
            .contains("did you mean `allow`?")
    );
}
