//! The public URL, for schemes that sign it.

use crate::http::Request;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// What JavaScript's `encodeURIComponent` escapes.
const COMPONENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'!')
    .remove(b'~')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')');

/// `{request_url}` as it is usually signed, which is without a login. It is in pieces, so that nothing is allocated.
pub fn usual_url<'a>(signed_url: &'a str, request: &Request<'a>) -> [&'a str; 6] {
    let [url, mark, query] = request_url(signed_url, request);
    let Some((scheme, authority, target)) = split_url(url) else { return [url, "", "", "", mark, query] };
    [scheme, "://", authority.rsplit_once('@').map_or(authority, |(_, host)| host), target, mark, query]
}

/// The configured URL with the request's query. A fragment never leaves the sender, which does not sign it either.
fn request_url<'a>(signed_url: &'a str, request: &Request<'a>) -> [&'a str; 3] {
    let url = signed_url.split_once('#').map_or(signed_url, |(url, _)| url);
    let base = url.split_once('?').map_or(url, |(base, _)| base);
    request.query().map_or([url, "", ""], |query| [base, "?", query])
}

/// The spellings of `{request_url}` that Twilio's libraries accept, less the usual one: with or without the port and
/// the login, as a URL parser writes it, and with the query encoded anew. The one with the other port is first.
pub fn url_spellings(signed_url: &str, request: &Request) -> Vec<String> {
    let usual = usual_url(signed_url, request).concat();
    let mut spellings = vec![usual.clone(), other_port(&usual)];
    let respellings: [fn(&str) -> Option<String>; 3] =
        [|url| url::Url::parse(url).ok().map(String::from), with_query_encoded_anew, |url| Some(other_port(url))];
    let mut candidates = vec![usual, request_url(signed_url, request).concat()];
    for respell in respellings {
        candidates.dedup();
        let more = Vec::from_iter(candidates.iter().filter_map(|url| respell(url)));
        candidates.extend(more);
    }
    for url in candidates {
        if !spellings.contains(&url) {
            spellings.push(url);
        }
    }
    spellings.split_off(1)
}

pub fn path_of(url: &str) -> Option<&str> {
    split_url(url)?.2.split(['?', '#']).next()
}

/// The scheme, the authority, and the rest.
fn split_url(url: &str) -> Option<(&str, &str, &str)> {
    let (scheme, rest) = url.split_once("://")?;
    let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    Some((scheme, authority, target))
}

fn with_query_encoded_anew(url: &str) -> Option<String> {
    let (base, query) = url.split_once('?')?;
    let pairs = form_urlencoded::parse(query.as_bytes()).map(|(name, value)| {
        format!("{}={}", utf8_percent_encode(&name, COMPONENT), utf8_percent_encode(&value, COMPONENT))
    });
    Some(format!("{base}?{}", Vec::from_iter(pairs).join("&")))
}

/// The URL with its port removed, or with the default port added.
pub fn other_port(url: &str) -> String {
    let Some((scheme, authority, target)) = split_url(url) else { return url.to_owned() };
    match authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()) {
        Some((host, _)) => format!("{scheme}://{host}{target}"),
        None => format!("{scheme}://{authority}:{}{target}", if scheme == "https" { 443 } else { 80 }),
    }
}
