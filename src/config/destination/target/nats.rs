//! The keys of a destination that is a NATS JetStream stream.

use super::{ClientTls, parse_url, read_secret, take_login};
use crate::config::table::Table;
use crate::config::value::Value;
use crate::config::{ConfigError, Source};

pub struct Nats {
    /// Without users and passwords.
    pub servers: Vec<String>,
    pub uses_tls: bool,
    pub login: NatsLogin,
    /// A source's subject is this, a dot and its name.
    pub subject: String,
}

pub enum NatsLogin {
    None,
    Password {
        user: String,
        password: String,
    },
    Token(String),
    /// The text of a `.creds` file, or an NKey seed.
    Credentials(String),
}

pub(super) fn read(urls: &str, at: &Value, table: &Table, tls: &ClientTls) -> Result<Nats, ConfigError> {
    let mut servers = Vec::new();
    let mut in_url = None;
    for text in urls.split(',') {
        let mut url = parse_url(text, at)?;
        if !["nats", "tls"].contains(&url.scheme()) {
            return Err(at.error("start each server with nats:// or tls://"));
        }
        in_url = in_url.or(take_login(&mut url));
        if url.as_str().contains('@') {
            return Err(at.error("the login in the URL has an odd character: percent-encode it"));
        }
        servers.push(url.to_string());
    }
    let [password, token, credentials] =
        ["password", "token", "credentials"].map(|key| table.optional(key, read_secret));
    let login = match (in_url, password?, token?, credentials?) {
        (None, None, None, None) => NatsLogin::None,
        (Some((user, None)), Some(password), None, None) | (Some((user, Some(password))), None, None, None) => {
            NatsLogin::Password { user, password }
        }
        (Some((token, None)), None, None, None) | (None, None, Some(token), None) => NatsLogin::Token(token),
        (None, None, None, Some(credentials)) => NatsLogin::Credentials(credentials),
        _ => return Err(at.error("log in one way: a user in the URL with `password`, or `token`, or `credentials`")),
    };
    let uses_tls = tls.is_configured() || servers.iter().any(|server| server.starts_with("tls:"));
    Ok(Nats { servers, uses_tls, login, subject: table.or("subject", "hooklog".into(), read_subject)? })
}

fn read_subject(value: &Value) -> Result<String, ConfigError> {
    let subject = value.text()?;
    let is_plain = subject.split('.').all(|token| Source::check_name(token).is_ok());
    is_plain.then(|| subject.to_owned()).ok_or_else(|| {
        value.error(r#"expected the start of a subject, without wildcards, such as "webhooks" or "prod.webhooks""#)
    })
}
