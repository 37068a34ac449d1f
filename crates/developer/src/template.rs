//! Filling in the `${NAME}`s of an agent's file.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;

/// Claude Code knows a key that was approved by so many of its last characters.
const END: usize = 20;

#[derive(Clone, Copy, Default)]
pub(crate) struct Template<'a> {
    pub project: &'a str,
    pub cwd: &'a str,
    pub placeholder: &'a str,
    /// The host's file that the credential is from.
    pub login: Option<&'a Value>,
}

impl Template<'_> {
    /// A text that is one name and nothing more takes the type of that name's value. A key whose value the
    /// login lacks is left out.
    pub fn fill(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => {
                let name = text.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
                let whole = name.and_then(|name| self.value_of(name));
                whole.unwrap_or_else(|| self.fill_text(text).into())
            }
            Value::Array(items) => items.iter().map(|it| self.fill(it)).collect(),
            Value::Object(keys) => {
                let filled = keys
                    .iter()
                    .map(|(key, value)| (self.fill_text(key), self.fill(value)));
                filled.filter(|(_, value)| !value.is_null()).collect()
            }
            other => other.clone(),
        }
    }

    /// A name that is not known stays as it is.
    pub fn fill_text(&self, text: &str) -> String {
        let mut pieces = text.split("${");
        let mut filled = String::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            match piece
                .split_once('}')
                .and_then(|(name, rest)| Some((self.value_of(name)?, rest)))
            {
                Some((Value::String(value), rest)) => filled += &(value + rest),
                Some((value, rest)) => filled += &format!("{value}{rest}"),
                None => filled += &format!("${{{piece}"),
            }
        }
        filled
    }

    fn value_of(&self, name: &str) -> Option<Value> {
        Some(match name {
            "PROJECT" => self.project.into(),
            "CWD" => self.cwd.into(),
            "PLACEHOLDER" => self.placeholder.into(),
            "PLACEHOLDER_END" => {
                self.placeholder[self.placeholder.len().saturating_sub(END)..].into()
            }
            "NOW" => format!("{:.0}", jiff::Timestamp::now()).into(),
            pointer if pointer.starts_with('/') => {
                look_up(self.login?, pointer).unwrap_or_default()
            }
            _ => return None,
        })
    }
}

/// The value at a JSON pointer, which may lead on into the claims of a JWT.
pub(crate) fn look_up(document: &Value, pointer: &str) -> Option<Value> {
    if let Some(value) = document.pointer(pointer) {
        return Some(value.clone());
    }
    pointer.match_indices('/').find_map(|(at, _)| {
        let claims = document
            .pointer(&pointer[..at])?
            .as_str()?
            .split('.')
            .nth(1)?;
        let claims = URL_SAFE_NO_PAD.decode(claims.trim_end_matches('=')).ok()?;
        serde_json::from_slice::<Value>(&claims)
            .ok()?
            .pointer(&pointer[at..])
            .cloned()
    })
}

/// A token that a client can decode, and whose signature is `placeholder`.
pub(crate) fn jwt(claims: &Value, placeholder: &str) -> String {
    let header = URL_SAFE_NO_PAD.encode(r#"{"typ":"JWT","alg":"agentrt"}"#);
    format!(
        "{header}.{}.{placeholder}",
        URL_SAFE_NO_PAD.encode(claims.to_string())
    )
}

#[test]
fn names_are_filled_in_once_and_pointers_lead_into_tokens() {
    use serde_json::json;
    let login = json!({"token": jwt(&json!({"a/b": {"plan": "pro"}, "exp": 7}), "x")});
    let template = Template {
        project: "/p/${CWD}",
        login: Some(&login),
        ..Template::default()
    };
    let written = json!({"${PROJECT}": ["${/token/exp}", "plan ${/token/a~1b/plan}", "${OTHER}"], "gone": "${/none}"});
    assert_eq!(
        template.fill(&written),
        json!({"/p/${CWD}": [7, "plan pro", "${OTHER}"]})
    );
}
