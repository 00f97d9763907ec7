//! Guesses at what the sender put together to sign.

use super::guess::{Guess, Trial};
use super::{Case, Cause, timestamp};
use crate::provider::format::Format;
use crate::provider::place::Place;
use crate::provider::signed_url::other_port;
use crate::provider::template::{Part, Template};
use crate::provider::{Options, Variant};
use std::collections::BTreeSet;

const SEPARATORS: [&str; 9] = ["", ".", ":", ",", ";", "|", " ", "\n", "-"];
const MAX_TIME_HEADERS: usize = 2;

pub fn guesses<'a>(case: &'a Case, variant: &Variant) -> Vec<Guess<'a>> {
    let mut guesses = Vec::new();
    let mut seen = BTreeSet::from([variant.signed.to_string(), String::new()]);
    for parts in arrangements(case, variant).into_iter().filter(|_| !variant.signed.parts.is_empty()) {
        let signed = Template { parts };
        if seen.insert(signed.to_string()) {
            let [theirs, ours] = [&signed, &variant.signed].map(|template| format!("{:?}", template.to_string()));
            let detail = format!("The sender signs {theirs}, not {ours}.");
            let fix = case.fix_by_setting(&format!("signed = {theirs}"));
            guesses.push(Guess::new(Cause::SignedString, detail, fix, move |trial| {
                Some(trial.with_variant(|variant| (variant.signed, variant.also_signed) = (signed.clone(), None)))
            }));
        }
    }
    for (cause, text) in timestamp(variant, &case.request).map(|sent| respellings(variant, &sent)).unwrap_or_default() {
        let detail = format!("The sender signs the timestamp as {text:?}, which is not how it sends it.");
        let fix = "Make the sender sign the very text that it sends as the timestamp.";
        guesses.push(Guess::new(cause, detail, fix, move |trial| {
            Some(trial.with_variant(|variant| {
                let timestamps = variant.signed.parts.iter_mut().filter(|part| **part == Part::Timestamp);
                timestamps.for_each(|part| *part = Part::Literal(text.clone()));
            }))
        }));
    }
    for url in
        case.verifier.keyring.options.signed_url.iter().filter(|_| variant.signs_url()).flat_map(|url| urls(case, url))
    {
        let detail = format!("The sender signs the URL {}.", case.quote_url(&url));
        let fix = "Set signed_url to that URL, exactly as the provider has it.";
        guesses.push(Guess::new(Cause::SignedUrl, detail, fix, move |trial| {
            let options = Options { signed_url: Some(url.clone()), ..Options::clone(&trial.options) };
            Some(Trial { options: options.into(), ..trial.clone() })
        }));
    }
    guesses
}

/// The template's values with one left out, with other separators, or in reverse.
fn arrangements(case: &Case, variant: &Variant) -> Vec<Vec<Part>> {
    let parts = &variant.signed.parts;
    let is_literal = |part: &Part| matches!(part, Part::Literal(_));
    let mut arrangements = Vec::new();
    if parts.contains(&Part::Body) && !parts.contains(&Part::Secret) {
        arrangements.push(vec![Part::Body]);
    }
    for (at, part) in parts.iter().enumerate().filter(|(_, part)| !matches!(part, Part::Body | Part::Secret)) {
        let with_separator = !is_literal(part) && parts.get(at + 1).is_some_and(is_literal);
        arrangements.push([&parts[..at], &parts[at + 1 + usize::from(with_separator)..]].concat());
    }

    let values = Vec::from_iter(parts.iter().filter_map(|part| {
        match part {
            Part::Literal(text) => Some(text.trim_matches(|c: char| !c.is_alphanumeric()))
                .filter(|word| !word.is_empty())
                .map(|word| Part::Literal(word.into())),
            part => Some(part.clone()),
        }
    }));
    let mut orders = vec![values.clone()];
    if values.len() == 2 {
        orders.push(values.into_iter().rev().collect());
    }
    if *parts == [Part::Body] {
        let names = case.request.headers.iter().map(|header| header.name);
        let times = names.filter(|name| name.to_ascii_lowercase().ends_with("timestamp") && name.len() < 64);
        let times =
            times.filter(|name| !case.verifier.blanker().reveals_secret(name.as_bytes())).take(MAX_TIME_HEADERS);
        orders.extend(times.map(|name| vec![Part::Value(Place::Header(name.into()), Format::Any), Part::Body]));
    }
    for (values, separator) in orders.iter().flat_map(|values| SEPARATORS.map(|separator| (values, separator))) {
        let joined = values.iter().flat_map(|value| [Part::Literal(separator.into()), value.clone()]);
        arrangements.push(joined.skip(1).collect());
    }
    arrangements
}

/// Other ways to write the time that was sent.
fn respellings(variant: &Variant, sent: &[u8]) -> Vec<(Cause, String)> {
    let Some(ms) = variant.timestamp_unit.parse_ms(sent) else { return Vec::new() };
    let Ok(time) = jiff::Timestamp::from_millisecond(ms) else { return Vec::new() };
    let seconds = ms / 1000;
    let sent_number = str::from_utf8(sent).ok().and_then(|text| text.parse::<i64>().ok());
    let numbers = [seconds, ms].map(|number| {
        (if Some(number) == sent_number { Cause::SignedString } else { Cause::TimestampUnit }, number.to_string())
    });
    let texts = [
        format!("{seconds}.0"),
        format!("{time:.0}"),
        format!("{time:.3}"),
        format!("{time:.0}").replace('Z', "+00:00"),
    ];
    let all = numbers.into_iter().chain(texts.map(|text| (Cause::SignedString, text)));
    all.filter(|(_, text)| text.as_bytes() != sent).collect()
}

/// Near misses of the configured URL, and the URL as the request itself tells it.
fn urls(case: &Case, configured: &str) -> BTreeSet<String> {
    let request = &case.request;
    let rest = configured.split_once("://").map_or(configured, |(_, rest)| rest);
    let (host, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let sent_hosts = ["x-forwarded-host", "host"].map(|name| str::from_utf8(request.header(name)?).ok());
    let www = host.strip_prefix("www.").map_or_else(|| format!("www.{host}"), str::to_owned);
    let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    let slash = path.strip_suffix('/').map_or_else(|| format!("{path}/{query}"), |path| format!("{path}{query}"));

    let mut places = vec![format!("{www}{target}"), format!("{host}{slash}"), format!("{host}{path}")];
    for host in sent_hosts.into_iter().flatten().chain([host]) {
        places.extend([target, request.path(), request.target].map(|target| format!("{host}{target}")));
    }
    let mut urls = BTreeSet::from([other_port(configured)]);
    urls.extend(places.iter().flat_map(|place| [format!("https://{place}"), format!("http://{place}")]));
    urls.remove(configured);
    urls
}
